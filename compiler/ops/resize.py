"""The resizes and MIRROR_PAD, where a table for each axis says what an output position reads."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from microkiln.compiler.ir.graph import Node, Operator
from microkiln.compiler.ir.tensor import Array, Shape, Tensor
from microkiln.compiler.ops.axes import permuted
from microkiln.compiler.ops.checks import require, require_alike, require_dtype, require_room
from microkiln.compiler.ops.fixed_point import round_array
from microkiln.compiler.ops.movement import Move, require_moved
from microkiln.compiler.ops.quantized import REAL, OutputStage, Rounded, is_quantized, largest_magnitude
from microkiln.compiler.ops.window import MAX_STEP, Pair

ONE = 1 << 10  # in the fixed-point positions of a bilinear resize


@dataclass(frozen=True)
class Sampling(Move):
    arity = 1

    @abstractmethod
    def tables(self, shape: Shape) -> tuple[Array, ...]:
        """For each axis, the input position of each output position."""

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        return (values[0][np.ix_(*self.tables(values[0].shape))],)

    def is_identity(self, node: Node) -> bool:
        shape = node.inputs[0].shape
        return all(map(np.array_equal, self.tables(shape), map(np.arange, shape)))


@dataclass(frozen=True)
class MirrorPad(Sampling):
    name = "MIRROR_PAD"

    before: Shape
    after: Shape
    symmetric: bool = False  # whether the edge itself is repeated

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        shape = inputs[0].shape
        require(
            len(self.before) == len(self.after) == len(shape) > 0
            and all(
                0 <= n < size + self.symmetric for n, size in zip(self.before + self.after, shape * 2, strict=True)
            ),
            f"{list(shape)} cannot be mirrored by {list(self.before)} and {list(self.after)}",
        )
        return (tuple(map(sum, zip(self.before, shape, self.after, strict=True))),)

    def tables(self, shape: Shape) -> tuple[Array, ...]:
        return tuple(
            np.pad(np.arange(size), (before, after), "symmetric" if self.symmetric else "reflect")
            for size, before, after in zip(shape, self.before, self.after, strict=True)
        )

    def in_order(self, order: Shape) -> tuple[Operator, Shape]:
        return replace(self, before=permuted(self.before, order), after=permuted(self.after, order)), order


@dataclass(frozen=True)
class Resize(Operator):
    arity = 1

    size: Pair
    align_corners: bool = False
    half_pixel_centers: bool = False

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        shape = inputs[0].shape
        require(len(shape) == 4, f"its input {list(shape)} does not have 4 dimensions")
        require(all(1 <= n <= MAX_STEP for n in self.size), f"its size {list(self.size)} is outside 1 to {MAX_STEP}")
        return ((shape[0], *self.size, shape[3]),)

    def _spans(self, before: int, after: int) -> Pair:
        corner = int(self.align_corners and after > 1)
        return before - corner, after - corner

    def _positions(self, before: int, after: int) -> Array:
        step = np.divide(*np.array(self._spans(before, after), np.float32))
        return np.asarray((np.arange(after, dtype=np.float32) + np.float32(self.half_pixel_centers / 2)) * step)


@dataclass(frozen=True)
class ResizeNearestNeighbor(Resize, Sampling):
    name = "RESIZE_NEAREST_NEIGHBOR"

    def tables(self, shape: Shape) -> tuple[Array, ...]:
        return np.arange(shape[0]), *map(self._nearest, shape[1:3], self.size), np.arange(shape[3])

    def sources(self, node: Node) -> tuple[Array, Array]:
        """The input row of each output row, and the input column of each output column."""
        _, rows, columns, _ = self.tables(node.inputs[0].shape)
        return rows, columns

    def _nearest(self, before: int, after: int) -> Array:
        positions = self._positions(before, after)
        return (round_array(positions) if self.align_corners else positions).astype(np.int64).clip(max=before - 1)


@dataclass(frozen=True)
class Neighbours:
    """For each output position along an axis: the two that it lies between, and the weight of the second."""

    low: Array
    high: Array
    weight: Array
    one: int = 1  # the weight of a whole pixel


@dataclass(frozen=True)
class ResizeBilinear(Resize, Rounded):
    """As in TensorFlow Lite, int8 and int16 are blended in fixed point, and uint8 in float32.

    If it `rounds_once` its weights are exact fractions, and it may change the scale.
    """

    name = "RESIZE_BILINEAR"
    dtypes = REAL
    is_sum = True

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        require_dtype(inputs[0], "input", self.dtypes)
        require(not (self.align_corners and self.half_pixel_centers), "it both aligns corners and centres pixels")
        if not (self.rounds_once and is_quantized(data := inputs[0])):
            return require_moved(inputs, outputs[0])
        require_alike({"input": data, "output": outputs[0]})
        require(max(axis.one for axis in self.neighbours(data)) < 2**15, "its weights need more than 16 bits")
        largest = self.whole(data) * largest_magnitude(data)
        return require_room(self._factor(data, outputs[0]), largest, 40 if data.type.dtype == "int16" else 32)

    def whole(self, data: Tensor) -> int:
        """What the weights of four pixels add up to."""
        return math.prod(axis.one for axis in self.neighbours(data))

    def _factor(self, data: Tensor, output: Tensor) -> float:
        return data.scale / output.scale / self.whole(data)

    def output_stage(self, node: Node) -> OutputStage:
        rounding = self.rounding_of(is_wide=node.output.type.dtype == "int16")
        return OutputStage.of([self._factor(node.inputs[0], node.output)], node.output, rounding=rounding)

    def neighbours(self, data: Tensor) -> tuple[Neighbours, Neighbours]:
        """The neighbours of the output's rows, and those of its columns."""
        along = self._in_fixed_point if data.type.dtype in ("int8", "int16") else self._in_floats
        along = self._in_fractions if self.rounds_once and is_quantized(data) else along
        rows, columns = map(along, data.shape[1:3], self.size)
        return rows, columns

    def places(self, data: Tensor) -> list[Array]:
        """Where in the input each output row lies, and each output column."""
        return [axis.low + (axis.high - axis.low) * axis.weight / axis.one for axis in self.neighbours(data)]

    def _in_floats(self, before: int, after: int) -> Neighbours:
        positions = self._positions(before, after) - np.float32(self.half_pixel_centers / 2)
        low, high = (whole(positions).clip(0, before - 1) for whole in (np.floor, np.ceil))
        return Neighbours(low.astype(np.int64), high.astype(np.int64), positions - low)

    def _in_fixed_point(self, before: int, after: int) -> Neighbours:
        source, target = self._spans(before, after)
        step = (ONE * source + target // 2) // target
        positions = np.arange(after) * step + self.half_pixel_centers * (step // 2 - ONE // 2)
        return _between(positions.clip(0, (before - 1) * ONE), ONE)

    def _in_fractions(self, before: int, after: int) -> Neighbours:
        source, target = self._spans(before, after)
        positions = 2 * source * np.arange(after) + self.half_pixel_centers * (source - target)
        positions = positions.clip(0, (before - 1) * 2 * target)
        common = int(np.gcd.reduce(positions, initial=2 * target))
        return _between(positions // common, 2 * target // common)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        rows, columns = self.neighbours(node.inputs[0])
        is_fixed, data = rows.weight.dtype.kind == "i", values[0].astype(rows.weight.dtype)
        down, right = rows.weight[:, None, None], columns.weight[:, None]
        total = sum(
            data[:, ys][:, :, xs] * vertical * horizontal
            for xs, horizontal in ((columns.low, columns.one - right), (columns.high, right))
            for ys, vertical in ((rows.low, rows.one - down), (rows.high, down))
        )
        if is_fixed and self.rounds_once:
            centred = np.asarray(total) - node.inputs[0].zero_point * rows.one * columns.one
            return (self.output_stage(node).apply(centred),)
        if is_fixed:
            total = (total + ONE**2 // 2 - (total < 0)) // ONE**2
        return (np.asarray(total + 0.5 if values[0].dtype == np.uint8 else total).astype(values[0].dtype),)

    def term_count(self, node: Node) -> int:
        """Its weights are differences of positions, so their error grows with the size of the image."""
        return 4 * max(node.inputs[0].shape[1:3])


def _between(positions: Array, one: int) -> Neighbours:
    return Neighbours(positions // one, -(-positions // one), positions % one, one)
