"""Pools. Padding takes no part in a maximum or an average."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import ClassVar

import numpy as np

from microkiln.compiler.ir.graph import Node, Operator
from microkiln.compiler.ir.tensor import Array, Shape, Tensor
from microkiln.compiler.ops.checks import require, require_alike, require_room
from microkiln.compiler.ops.quantized import (
    REAL,
    Activation,
    OutputStage,
    Rounded,
    activated,
    activation_range,
    is_quantized,
    largest_magnitude,
    rounds_once,
)
from microkiln.compiler.ops.window import Axis, Padding, Pair, Window


@dataclass(frozen=True)
class Pool(Operator):
    arity = 1
    dtypes: ClassVar[tuple[str, ...]] = REAL

    size: Pair
    stride: Pair = (1, 1)
    padding: Padding = (0, 0, 0, 0)
    activation: Activation = "none"

    def window(self, inputs: Sequence[Tensor]) -> Window:
        return Window.over(inputs[0].shape, self.size, self.stride, (1, 1), self.padding)

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        window = self.window(inputs)
        require(
            all(max(axis.before, axis.after) < axis.taps for axis in (window.rows, window.columns)),
            "a window of it lies wholly in the padding",
        )
        return (window.output_shape(window.depth),)

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        (data,), (output,) = inputs, outputs
        require_alike({"input": data, "output": output}, self.dtypes)
        if is_quantized(data) and not rounds_once(self):
            is_alike = abs(data.scale - output.scale) <= 1e-6 and data.zero_point == output.zero_point
            require(is_alike, "its input and output differ in scale or zero point")

    def work(self, node: Node) -> int:
        return node.output.type.size * self.size[0] * self.size[1]

    def clamp(self, node: Node, values: Array) -> tuple[Array, ...]:
        if not is_quantized(node.output):
            return (activated(self.activation, values.astype(np.float32)),)
        return (np.clip(values, *activation_range(self.activation, node.output)).astype(node.output.type.dtype),)

    def totals(self, node: Node, terms: Array) -> tuple[Array, Array]:
        """The sum under each window, and how many terms it has."""
        window = self.window(node.inputs)
        sums, counts = (
            reduce(np.add, (seen for _, _, seen in window.taps(each, 0)))
            for each in (terms, np.ones_like(terms[:1, :, :, :1]))
        )
        return sums, counts

    def is_channelwise(self, node: Node) -> bool:
        return True


@dataclass(frozen=True)
class MaxPool2D(Pool):
    name = "MAX_POOL_2D"
    fuses_activation = True
    selects_values = True
    is_exact = True

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        """NaN is ignored, as the padding is."""
        lowest = np.iinfo(values[0].dtype).min if is_quantized(node.output) else -np.inf
        taps = self.window(node.inputs).taps(np.fmax(values[0], lowest), lowest)
        return self.clamp(node, reduce(np.maximum, (seen for _, _, seen in taps)))


@dataclass(frozen=True)
class AveragePool2D(Pool, Rounded):
    """If it `rounds_once` it may change the scale. Each sum is then scaled up to `common_count` values first."""

    name = "AVERAGE_POOL_2D"
    fuses_activation = True
    is_sum = True

    def counts(self, data: Tensor) -> tuple[Array, Array]:
        """How many rows lie under each row of windows, and how many columns under each column of them."""
        window = self.window([data])
        return _counts(window.rows), _counts(window.columns)

    def common_count(self, data: Tensor) -> int:
        return math.prod(math.lcm(*np.unique(each).tolist()) for each in self.counts(data))

    def _factor(self, data: Tensor, output: Tensor) -> float:
        return data.scale / output.scale / self.common_count(data)

    def output_stage(self, node: Node) -> OutputStage:
        return OutputStage.of([self._factor(node.inputs[0], node.output)], node.output, self.activation, "nearest")

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        super().check_types(inputs, outputs)
        area = min(self.size[0], inputs[0].shape[1]) * min(self.size[1], inputs[0].shape[2])
        if is_quantized(inputs[0]):
            bits = np.iinfo(inputs[0].type.dtype).bits
            require(area << bits <= 2**31, f"its accumulator could overflow with {area} values")
            if self.rounds_once:
                largest = self.common_count(inputs[0]) * largest_magnitude(inputs[0])
                require(largest < 2**31, "its windows have too many different sizes to round once")
                require_room(self._factor(inputs[0], outputs[0]), largest)

    @np.errstate(all="ignore")
    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        if not is_quantized(node.output):
            return self.clamp(node, np.divide(*self.totals(node, values[0].astype(np.float64))))
        sums, counts = self.totals(node, values[0].astype(np.int64))
        if self.rounds_once:
            gains = self.common_count(data := node.inputs[0]) // counts
            return (self.output_stage(node).apply((sums - counts * data.zero_point) * gains),)
        return self.clamp(node, np.sign(sums) * ((np.abs(sums) + counts // 2) // counts))


@dataclass(frozen=True)
class L2Pool2D(Pool):
    """The root of the mean square."""

    name = "L2_POOL_2D"
    dtypes = ("float32",)

    @np.errstate(all="ignore")
    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        return self.clamp(node, np.sqrt(np.divide(*self.totals(node, values[0].astype(np.float64) ** 2))))


def _counts(axis: Axis) -> Array:
    starts = np.arange(axis.outputs) * axis.stride - axis.before
    return np.asarray(np.minimum(starts + axis.taps, axis.size) - np.maximum(starts, 0))
