"""Pools. Padding takes no part in a maximum or an average."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import ClassVar

import numpy as np

from microkiln.compiler.ir.graph import Node, Operator
from microkiln.compiler.ir.tensor import Array, Shape, Tensor
from microkiln.compiler.ops.checks import require, require_alike
from microkiln.compiler.ops.quantized import REAL, Activation, activated, activation_range, is_quantized
from microkiln.compiler.ops.window import Padding, Pair, Window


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
        require(
            not is_quantized(data) or (abs(data.scale - output.scale) <= 1e-6 and data.zero_point == output.zero_point),
            "its input and output differ in scale or zero point",
        )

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


@dataclass(frozen=True)
class MaxPool2D(Pool):
    name = "MAX_POOL_2D"

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        """NaN takes no part either."""
        lowest = np.iinfo(values[0].dtype).min if is_quantized(node.output) else -np.inf
        taps = self.window(node.inputs).taps(np.fmax(values[0], lowest), lowest)
        return self.clamp(node, reduce(np.maximum, (seen for _, _, seen in taps)))


@dataclass(frozen=True)
class AveragePool2D(Pool):
    name = "AVERAGE_POOL_2D"

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        super().check_types(inputs, outputs)
        area = min(self.size[0], inputs[0].shape[1]) * min(self.size[1], inputs[0].shape[2])
        if is_quantized(inputs[0]):
            require(area << np.iinfo(inputs[0].type.dtype).bits <= 2**31, f"its sums of {area} values could overflow")

    @np.errstate(all="ignore")
    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        if not is_quantized(node.output):
            return self.clamp(node, np.divide(*self.totals(node, values[0].astype(np.float64))))
        sums, counts = self.totals(node, values[0].astype(np.int64))
        return self.clamp(node, np.sign(sums) * ((np.abs(sums) + counts // 2) // counts))


@dataclass(frozen=True)
class L2Pool2D(Pool):
    """The root of the mean square."""

    name = "L2_POOL_2D"
    dtypes = ("float32",)

    @np.errstate(all="ignore")
    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        return self.clamp(node, np.sqrt(np.divide(*self.totals(node, values[0].astype(np.float64) ** 2))))
