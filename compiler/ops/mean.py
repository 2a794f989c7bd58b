"""MEAN over any axes."""

from dataclasses import dataclass, replace

import numpy as np

from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.ops.fixed_point import Multipliers
from microkiln.compiler.ops.quantized import OutputStage, is_quantized
from microkiln.compiler.ops.reductions import Sum


@dataclass(frozen=True)
class Mean(Sum):
    name = "MEAN"

    def factor(self, data: Tensor, output: Tensor) -> float:
        return super().factor(data, output) / self.count(data)

    def output_stage(self, node: Node) -> OutputStage:
        """TensorFlow Lite divides the multiplier's mantissa by the count, and rounds that down."""
        if self.rounds_once:
            return super().output_stage(node)
        (data,), output = node.inputs, node.output
        stage, count = OutputStage.of([super().factor(data, output)], output), self.count(data)
        mantissas, exponents = stage.multipliers.mantissas, stage.multipliers.exponents
        shifts = np.minimum(count.bit_length() - 1, 31 + exponents)
        return replace(stage, multipliers=Multipliers((mantissas << shifts) // count, exponents - shifts))

    def reduce(self, node: Node, values: Array) -> Array:
        sums = super().reduce(node, values)
        if is_quantized(node.output):
            return sums
        count = self.count(node.inputs[0])
        means: Array = sums / count if sums.dtype.kind == "f" else (sums - np.fmod(sums, count)) // count
        return means

    def is_channelwise(self, node: Node) -> bool:
        return len(node.inputs[0].shape) - 1 not in self.axes
