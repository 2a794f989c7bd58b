"""BATCH_MATMUL."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Array, Shape, Tensor
from microkiln.compiler.ops.binary import broadcast, centred
from microkiln.compiler.ops.checks import (
    require,
    require_alike,
    require_dtype,
    require_factor,
    require_quantized,
    require_room,
)
from microkiln.compiler.ops.quantized import OutputStage, Rounded, is_quantized, largest_magnitude


@dataclass(frozen=True)
class BatchMatmul(Rounded):
    """Multiplies the matrices in the last two axes, and broadcasts the others. The second input may always be int8."""

    name = "BATCH_MATMUL"
    arity = 2
    dtypes = ("int8", "int16", "float32")
    is_sum = True

    transpose_first: bool = False
    transpose_second: bool = False

    def oriented(self, operand: int, shape: Shape) -> Shape:
        """An operand's sizes or strides, with those of the rows and columns as they are multiplied."""
        is_transposed = (self.transpose_first, self.transpose_second)[operand]
        return (*shape[:-2], shape[-1], shape[-2]) if is_transposed else shape

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        for tensor in inputs:
            require(len(tensor.shape) >= 2, f"its input {list(tensor.shape)} is no matrix")
        first, second = (self.oriented(operand, tensor.shape) for operand, tensor in enumerate(inputs))
        require(first[-1] == second[-2], f"its matrices {list(first)} and {list(second)} do not fit together")
        return ((*broadcast([first[:-2], second[:-2]]), first[-2], second[-1]),)

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        (first, second), (output,) = inputs, outputs
        require_alike({"first input": first, "output": output}, self.dtypes)
        require_dtype(second, "second input", tuple(dict.fromkeys([first.type.dtype, "int8"])))
        if is_quantized(first):
            require_quantized(second, "second input")
            require_factor(self._factor(inputs, output), 7 if first.type.dtype == "int16" else 29)
            if self.rounds_once:
                reach = self.depth(first) * largest_magnitude(first) * largest_magnitude(second)
                require_room(self._factor(inputs, output), reach, 40 if first.type.dtype == "int16" else 32)
        elif is_quantized(second):
            require(second.type.quantization, "its second input has no scale")
            given, columns = second.quantization, len(second.shape) - 1 - self.transpose_second
            require(
                len(given.scales) == 1 or (len(given.scales), given.axis) == (output.shape[-1], columns),
                f"its second input has {len(given.scales)} scales along axis {given.axis}, not one per column",
            )
        if is_quantized(second) and first.type.dtype != "int8":
            require(not any(second.quantization.zero_points), "its second input has a zero point other than 0")
        if first.type.dtype == "int16":
            largest = self.depth(first) << 15 + np.iinfo(second.type.dtype).bits - 1
            require(largest < 2**47, "its accumulators could overflow 48 bits")

    def depth(self, first: Tensor) -> int:
        return self.oriented(0, first.shape)[-1]

    def _factor(self, inputs: Sequence[Tensor], output: Tensor) -> float:
        return inputs[0].scale * inputs[1].scale / output.scale

    def output_stage(self, node: Node) -> OutputStage:
        factors, is_wide = [self._factor(node.inputs, node.output)], node.output.type.dtype == "int16"
        return OutputStage.of(factors, node.output, rounding=self.rounding_of(is_wide=is_wide))

    @np.errstate(all="ignore")
    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        first, second = (
            each.astype(np.float64).transpose(self.oriented(operand, tuple(range(each.ndim))))
            for operand, each in enumerate(centred(node, values) if is_quantized(node.output) else values)
        )
        accumulators = first @ second
        if is_quantized(node.output):
            return (self.output_stage(node).apply(accumulators.astype(np.int64)),)
        scales = node.inputs[1].quantization.scales if is_quantized(node.inputs[1]) else 1
        return ((accumulators * scales).astype(np.float32),)

    def macs(self, node: Node) -> int:
        return node.output.type.size * self.depth(node.inputs[0])
