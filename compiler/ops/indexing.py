"""Operators that move values to or from places that another tensor names."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Array, Shape, Tensor
from microkiln.compiler.ops.checks import require, require_data, require_dtype
from microkiln.compiler.ops.movement import Move, require_moved

_INDEX_TYPES = ("uint8", "int16", "int32", "int64")


@dataclass(frozen=True)
class Indexed(Move):
    """Reads its first input where its second says. An index out of range ends the run with MICROKILN_E_DATA."""

    arity = 2
    index_inputs = 1

    @abstractmethod
    def bounds(self, inputs: Sequence[Tensor]) -> tuple[range, ...]:
        """What each coordinate of an index may be."""

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        require_moved(inputs[:1], outputs[0])
        require_dtype(inputs[1], "index", _INDEX_TYPES)
        if inputs[1].is_constant:
            fault = self._fault(inputs, inputs[1].values)
            require(not fault, fault)

    def coordinates(self, node: Node, indices: Array) -> Array:
        """The checked indices, with a row of coordinates for each."""
        fault = self._fault(node.inputs, indices)
        require_data(not fault, node, fault)
        return indices.astype(np.int64).reshape(-1, len(self.bounds(node.inputs)))

    def _fault(self, inputs: Sequence[Tensor], indices: Array) -> str:
        bounds = self.bounds(inputs)
        for column, allowed in zip(np.reshape(indices, (-1, len(bounds))).T, bounds, strict=True):
            for index in (int(column.min()), int(column.max())):
                if index not in allowed:
                    return f"its index {index} is outside {allowed.start} to {allowed.stop - 1}"
        return ""


@dataclass(frozen=True)
class Gather(Indexed):
    """Also what EMBEDDING_LOOKUP becomes."""

    name = "GATHER"

    axis: int = 0
    batch_dims: int = 0
    from_end: bool = False  # whether an index may be negative, as in ONNX

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        data, indices, batch = inputs[0].shape, inputs[1].shape, self.batch_dims
        require(
            0 <= batch <= self.axis < len(data) and data[:batch] == indices[:batch],
            f"{list(indices)} cannot index axis {self.axis} of {list(data)} with {batch} batch dimensions",
        )
        return ((*data[: self.axis], *indices[batch:], *data[self.axis + 1 :]),)

    def bounds(self, inputs: Sequence[Tensor]) -> tuple[range, ...]:
        size = inputs[0].shape[self.axis]
        return (range(-size * self.from_end, size),)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        shape = values[0].shape
        batches, outer = math.prod(shape[: self.batch_dims]), math.prod(shape[self.batch_dims : self.axis])
        indices = self.coordinates(node, values[1]).reshape(batches, 1, -1, 1)
        taken = np.take_along_axis(values[0].reshape(batches, outer, shape[self.axis], -1), indices, 2)
        return (taken.reshape(node.output.shape),)


@dataclass(frozen=True)
class GatherNd(Indexed):
    name = "GATHER_ND"

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        data, indices = inputs[0].shape, inputs[1].shape
        require(indices and 0 < indices[-1] <= len(data), f"{list(indices)} cannot index {list(data)}")
        return ((*indices[:-1], *data[indices[-1] :]),)

    def bounds(self, inputs: Sequence[Tensor]) -> tuple[range, ...]:
        return tuple(map(range, inputs[0].shape[: inputs[1].shape[-1]]))

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        return (values[0][tuple(self.coordinates(node, values[1]).T)].reshape(node.output.shape),)


@dataclass(frozen=True)
class DynamicSlice(Indexed):
    """A SLICE whose beginning is known only when it runs."""

    name = "DYNAMIC_SLICE"

    size: Shape

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        _require_inside(self.size, *inputs)
        return (self.size,)

    def bounds(self, inputs: Sequence[Tensor]) -> tuple[range, ...]:
        return tuple(range(whole - part + 1) for whole, part in zip(inputs[0].shape, self.size, strict=True))

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        return (values[0][_box(self.coordinates(node, values[1])[0], self.size)],)


@dataclass(frozen=True)
class DynamicUpdateSlice(Move):
    """The first input with the second written over it, where the third says or as near to that as fits."""

    name = "DYNAMIC_UPDATE_SLICE"
    arity = 3
    index_inputs = 1

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        data, update, begin = inputs
        _require_inside(update.shape, data, begin)
        return (data.shape,)

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        require_moved(inputs[:2], outputs[0])
        require_dtype(inputs[2], "index", _INDEX_TYPES)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        result, update, begin = values[0].copy(), values[1], values[2].astype(np.int64)
        result[_box(begin.clip(0, np.subtract(result.shape, update.shape)), update.shape)] = update
        return (result,)


def _require_inside(size: Shape, data: Tensor, begin: Tensor) -> None:
    rank = len(data.shape)
    require(begin.shape == (rank,), f"its beginning is {begin.type}, not {rank} values")
    require(
        len(size) == rank and all(0 < part <= whole for part, whole in zip(size, data.shape, strict=True)),
        f"{list(size)} is no part of its input {list(data.shape)}",
    )


def _box(begin: Array, size: Shape) -> tuple[slice, ...]:
    return tuple(slice(at, at + count) for at, count in zip(begin, size, strict=True))
