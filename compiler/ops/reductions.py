"""Operators that make one value of all those along some axes."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from microkiln.compiler.ir.graph import Node, Operator
from microkiln.compiler.ir.tensor import Array, Shape, Tensor
from microkiln.compiler.ops.axes import inverse
from microkiln.compiler.ops.checks import (
    require,
    require_alike,
    require_dtype,
    require_factor,
    require_one_dtype,
    require_room,
)
from microkiln.compiler.ops.quantized import NUMBERS, PLAIN, OutputStage, Rounded, is_quantized, largest_magnitude


@dataclass(frozen=True)
class Reduction(Operator):
    arity = 1
    dtypes: ClassVar[tuple[str, ...]] = NUMBERS

    axes: tuple[int, ...]  # ascending
    keep_dims: bool = False

    @abstractmethod
    def reduce(self, node: Node, values: Array) -> Array:
        """Reduces the last axis, into which all of `axes` have been gathered."""

    def count(self, data: Tensor) -> int:
        """How many values go into each result."""
        return math.prod(data.shape[axis] for axis in self.axes)

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        shape = inputs[0].shape
        require(
            self.axes == tuple(axis for axis in range(len(shape)) if axis in self.axes),
            f"{list(self.axes)} are not ascending axes of {list(shape)}",
        )
        sizes = ((1 if axis in self.axes else size, axis) for axis, size in enumerate(shape))
        return (tuple(size for size, axis in sizes if self.keep_dims or axis not in self.axes),)

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        require_one_dtype({"input": inputs[0], "output": outputs[0]}, self.dtypes)

    @np.errstate(all="ignore")
    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        gathered = np.moveaxis(values[0], self.axes, range(-len(self.axes), 0)).reshape(-1, self.count(node.inputs[0]))
        return (self.reduce(node, gathered).astype(node.output.type.dtype).reshape(node.output.shape),)

    def in_order(self, order: Shape) -> tuple[Operator, Shape]:
        kept = [axis for axis in order if self.keep_dims or axis not in self.axes]
        return replace(self, axes=tuple(sorted(map(order.index, self.axes)))), inverse(inverse(kept))

    def rounds_by_order(self, node: Node) -> bool:
        return node.output.type.dtype == "float32" and not self.is_exact


@dataclass(frozen=True)
class Sum(Reduction, Rounded):
    name = "SUM"
    is_sum = True

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        (data,), (output,) = inputs, outputs
        require_alike({"input": data, "output": output}, self.dtypes)
        if is_quantized(data):
            bits = np.iinfo(data.type.dtype).bits
            require(self.count(data) << bits <= 2**31, f"its accumulator could overflow with {self.count(data)} values")
            require_factor(data.scale / output.scale)
            if self.rounds_once:
                require_room(self.factor(data, output), self.count(data) * largest_magnitude(data))

    def factor(self, data: Tensor, output: Tensor) -> float:
        """What turns an accumulator into the output's steps."""
        return data.scale / output.scale

    def output_stage(self, node: Node) -> OutputStage:
        return OutputStage.of([self.factor(node.inputs[0], node.output)], node.output, rounding=self.rounding_of())

    def reduce(self, node: Node, values: Array) -> Array:
        if is_quantized(node.output):
            return self.output_stage(node).apply((values.astype(np.int64) - node.inputs[0].zero_point).sum(-1))
        sums: Array = values.sum(-1, np.float64 if values.dtype.kind == "f" else np.int64)
        return sums


@dataclass(frozen=True)
class ReduceProd(Reduction):
    name = "REDUCE_PROD"
    dtypes = ("int8", "int16", *PLAIN)

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        require_alike({"input": inputs[0], "output": outputs[0]}, self.dtypes)
        if is_quantized(inputs[0]):
            require_factor(self._factor(inputs[0], outputs[0]), 7)

    def _factor(self, data: Tensor, output: Tensor) -> float:
        """Each value is scaled alike, so each brings its share of the output's scale."""
        return data.scale / math.pow(output.scale, 1 / self.count(data))

    def output_stage(self, node: Node) -> OutputStage:
        return OutputStage.of([self._factor(node.inputs[0], node.output)], node.output, rounding="wide")

    def reduce(self, node: Node, values: Array) -> Array:
        if not is_quantized(node.output):
            return np.multiply.accumulate(values, -1, values.dtype)[:, -1]
        stage, (products, *others) = self.output_stage(node), values.T.astype(np.int64) - node.inputs[0].zero_point
        for factors in others:
            products = stage.multipliers.apply_wide(products * factors)
        return stage.apply(products)

    def rounds_by_order(self, node: Node) -> bool:
        """A quantised product is rounded after each factor too."""
        return True


@dataclass(frozen=True)
class ReduceExtremum(Reduction):
    """The largest or the least value. NaN is ignored."""

    selects_values = True
    is_exact = True

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        super().check_types(inputs, outputs)
        require(
            not is_quantized(inputs[0]) or inputs[0].type.quantization == outputs[0].type.quantization,
            "its input and output differ in scale or zero point",
        )


@dataclass(frozen=True)
class ReduceMax(ReduceExtremum):
    name = "REDUCE_MAX"

    def reduce(self, node: Node, values: Array) -> Array:
        largest: Array = np.fmax.reduce(values, -1, initial=ends(values.dtype.name)[0])
        return largest


@dataclass(frozen=True)
class ReduceMin(ReduceExtremum):
    name = "REDUCE_MIN"

    def reduce(self, node: Node, values: Array) -> Array:
        least: Array = np.fmin.reduce(values, -1, initial=ends(values.dtype.name)[1])
        return least


@dataclass(frozen=True)
class ReduceAny(ReduceMax):
    name = "REDUCE_ANY"
    dtypes = ("bool",)


@dataclass(frozen=True)
class ReduceAll(ReduceMin):
    name = "REDUCE_ALL"
    dtypes = ("bool",)


@dataclass(frozen=True)
class Position(Reduction):
    """The index of the first extreme value along one axis. NaN is found only if it comes first."""

    dtypes = (*NUMBERS, "bool")

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        require(len(self.axes) == 1, f"it has {len(self.axes)} axes, not 1")
        require_dtype(inputs[0], "input", self.dtypes)
        require_dtype(outputs[0], "output", ("int32", "int64"))


@dataclass(frozen=True)
class ArgMax(Position):
    name = "ARG_MAX"

    def reduce(self, node: Node, values: Array) -> Array:
        return _first_of(values, np.fmax.reduce(values, -1, keepdims=True))


@dataclass(frozen=True)
class ArgMin(Position):
    name = "ARG_MIN"

    def reduce(self, node: Node, values: Array) -> Array:
        return _first_of(values, np.fmin.reduce(values, -1, keepdims=True))


def _first_of(values: Array, best: Array) -> Array:
    return np.where(np.isnan(values[:, 0]), 0, (values == best).argmax(-1))


def ends(dtype: str) -> tuple[float, float]:
    """The lowest and the highest value of a type."""
    if dtype == "float32":
        return -math.inf, math.inf
    return (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
