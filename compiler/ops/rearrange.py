"""Operators whose output is their input read in another order, at fixed strides."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from microkiln.compiler.ir.graph import Node, Operator
from microkiln.compiler.ir.tensor import Array, Shape, Tensor
from microkiln.compiler.ops.axes import is_reshape, permuted
from microkiln.compiler.ops.checks import require
from microkiln.compiler.ops.movement import Move


@dataclass(frozen=True)
class Reading:
    """The input is seen as `factors`, whose axes are read in `order`. Where `counts` exceeds a 1, it is repeated."""

    factors: Shape
    order: Shape
    counts: Shape

    @classmethod
    def permuted(cls, factors: Sequence[int], order: Sequence[int]) -> "Reading":
        return cls(tuple(factors), tuple(order), tuple(factors[axis] for axis in order))

    @property
    def strides(self) -> Shape:
        """The stride in the input, in elements, of each axis of `counts`."""
        return tuple(math.prod(self.factors[axis + 1 :]) * (self.factors[axis] > 1) for axis in self.order)


@dataclass(frozen=True)
class Rearrangement(Move):
    arity = 1

    @abstractmethod
    def reading(self, shape: Shape) -> Reading: ...

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        reading = self.reading(values[0].shape)
        seen = np.broadcast_to(values[0].reshape(reading.factors).transpose(reading.order), reading.counts)
        return (seen.copy().reshape(node.output.shape),)

    def is_identity(self, node: Node) -> bool:
        reading = self.reading(node.inputs[0].shape)
        return is_reshape(reading.factors, reading.order)


@dataclass(frozen=True)
class Transpose(Rearrangement):
    name = "TRANSPOSE"

    order: Shape  # the input's axis for each of the output's

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        shape = inputs[0].shape
        require(sorted(self.order) == list(range(len(shape))), f"{list(self.order)} is no order of {len(shape)} axes")
        return (self.reading(shape).counts,)

    def reading(self, shape: Shape) -> Reading:
        return Reading.permuted(shape, self.order)


@dataclass(frozen=True)
class Tile(Rearrangement):
    """Also what BROADCAST_TO and FILL become."""

    name = "TILE"

    multiples: Shape

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        shape = inputs[0].shape
        require(
            len(self.multiples) == len(shape) and min(self.multiples, default=1) > 0,
            f"{list(shape)} cannot be repeated {list(self.multiples)} times",
        )
        tiled = tuple(size * times for size, times in zip(shape, self.multiples, strict=True))
        require(math.prod(tiled) <= 2**30, f"its output {list(tiled)} is above the limit of {2**30:,} values")
        return (tiled,)

    def reading(self, shape: Shape) -> Reading:
        counts = tuple(n for pair in zip(self.multiples, shape, strict=True) for n in pair)
        return Reading(tuple(n for size in shape for n in (1, size)), tuple(range(len(counts))), counts)

    def in_order(self, order: Shape) -> tuple[Operator, Shape]:
        return replace(self, multiples=permuted(self.multiples, order)), order


@dataclass(frozen=True)
class DepthToSpace(Rearrangement):
    name = "DEPTH_TO_SPACE"

    block: int

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        shape, block = inputs[0].shape, self.block
        _require_blocks(len(shape) == 4 and block > 0 and shape[3] % block**2 == 0, shape, (block, block))
        return ((shape[0], shape[1] * block, shape[2] * block, shape[3] // block**2),)

    def reading(self, shape: Shape) -> Reading:
        return Reading.permuted((*shape[:3], self.block, self.block, shape[3] // self.block**2), (0, 1, 3, 2, 4, 5))


@dataclass(frozen=True)
class SpaceToDepth(Rearrangement):
    name = "SPACE_TO_DEPTH"

    block: int

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        shape, block = inputs[0].shape, self.block
        _require_blocks(
            len(shape) == 4 and block > 0 and shape[1] % block == shape[2] % block == 0, shape, (block,) * 2
        )
        return ((shape[0], shape[1] // block, shape[2] // block, shape[3] * block**2),)

    def reading(self, shape: Shape) -> Reading:
        (batches, height, width, depth), block = shape, self.block
        return Reading.permuted((batches, height // block, block, width // block, block, depth), (0, 1, 3, 2, 4, 5))


@dataclass(frozen=True)
class SpaceToBatchNd(Rearrangement):
    """It has no padding of its own: a PAD before it does that."""

    name = "SPACE_TO_BATCH_ND"

    block: Shape  # for the axes after the first

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        shape, rest = inputs[0].shape, len(self.block) + 1
        axes = list(zip(shape[1:], self.block, strict=False))
        _require_blocks(len(shape) >= rest and all(n > 0 and size % n == 0 for size, n in axes), shape, self.block)
        return ((shape[0] * math.prod(self.block), *(size // n for size, n in axes), *shape[rest:]),)

    def reading(self, shape: Shape) -> Reading:
        count = len(self.block)
        split = [part for size, n in zip(shape[1:], self.block, strict=False) for part in (size // n, n)]
        order = *range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)
        return Reading.permuted((shape[0], *split, math.prod(shape[count + 1 :])), order)


@dataclass(frozen=True)
class BatchToSpaceNd(Rearrangement):
    """It has no cropping of its own: a SLICE after it does that."""

    name = "BATCH_TO_SPACE_ND"

    block: Shape

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        shape, rest, area = inputs[0].shape, len(self.block) + 1, math.prod(self.block)
        _require_blocks(
            len(shape) >= rest and min(self.block, default=1) > 0 and shape[0] % area == 0, shape, self.block
        )
        return ((shape[0] // area, *(size * n for size, n in zip(shape[1:], self.block, strict=False)), *shape[rest:]),)

    def reading(self, shape: Shape) -> Reading:
        count = len(self.block)
        factors = *self.block, shape[0] // math.prod(self.block), *shape[1 : count + 1], math.prod(shape[count + 1 :])
        joined = [part for axis in range(count) for part in (count + 1 + axis, axis)]
        return Reading.permuted(factors, (count, *joined, 2 * count + 1))


def _require_blocks(fits: bool, shape: Shape, block: Shape) -> None:
    require(fits, f"its input {list(shape)} does not divide into blocks of {list(block)}")
