"""SVDF: each filter weighs the input, and then weighs its own last few results over time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from microkiln.compiler.ir.graph import Node, Operator
from microkiln.compiler.ir.tensor import Array, Shape, Tensor
from microkiln.compiler.ops.checks import require, require_alike, require_dtype, require_factor, require_quantized
from microkiln.compiler.ops.fixed_point import Multipliers
from microkiln.compiler.ops.quantized import Activation, OutputStage, activated


@dataclass(frozen=True)
class Svdf(Operator):
    """From the data, memory, feature weights, time weights and bias, to the result and the new memory.

    The data is [batch, depth], and the memory is [batch, filter * time] with the oldest values first. The weights are
    [filter, depth] and [filter, time]. Each unit of the result sums `rank` filters in a row.
    """

    name = "SVDF"
    arity = 5
    dtypes = ("int8", "float32")
    is_sum = True

    rank: int = 1
    activation: Activation = "none"  # in float32 only, as in TensorFlow Lite

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        data, memory, features, times, bias = inputs
        require(
            len(data.shape) == len(features.shape) == len(times.shape) == 2
            and (features.shape[0], features.shape[1]) == (times.shape[0], data.shape[1]),
            f"its weights {list(features.shape)} and {list(times.shape)} do not fit an input {list(data.shape)}",
        )
        filters, units = features.shape[0], bias.type.size
        require(filters == units * self.rank, f"its {filters} filters are not {units} units of rank {self.rank}")
        require(
            memory.type.size == data.shape[0] * times.type.size,
            f"its state {list(memory.shape)} does not hold {times.type.size} values for a batch of {data.shape[0]}",
        )
        return (data.shape[0], units), memory.shape

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        data, memory, features, times, bias = inputs
        require_dtype(data, "input", self.dtypes)
        require(all(each.is_constant for each in inputs[2:]), "its weights and bias are not constant")
        require(outputs[1].type == memory.type, "it changes the type of its state")
        roles = {"output": outputs[0], "state": memory, "feature weight tensor": features, "time weight tensor": times}
        if data.type.dtype == "float32":
            for role, tensor in (roles | {"bias": bias}).items():
                require_dtype(tensor, role, ("float32",))
            return
        require_alike({"input": data, "output": outputs[0], "feature weight tensor": features}, ("int8",))
        require_quantized(memory, "state", ("int8", "int16"))
        require_quantized(times, "time weight tensor", (memory.type.dtype,))
        require_dtype(bias, "bias", ("int32",))
        require(features.zero_point == times.zero_point == 0, "its weights have a zero point other than 0")
        require(features.shape[1] < 2**16, "its accumulators could overflow 32 bits")
        require(memory.scale, "its state has the scale 0")
        require_factor(_factor(data, features, memory))
        require_factor(_factor(memory, times, outputs[0]))

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        data, memory, features, times, bias = values
        if data.dtype == np.float32:
            newest, zero_point = data @ features.T, 0
        else:
            limits, zero_point = np.iinfo(memory.dtype), node.inputs[1].zero_point
            accumulators = (data.astype(np.int64) - node.inputs[0].zero_point) @ features.T
            # TensorFlow Lite Micro clamps before it adds the zero point, so an extreme value wraps.
            newest = self.feature_multipliers(node).apply(accumulators).clip(limits.min, limits.max) + zero_point
            times = times.astype(np.int64)
        held = np.dstack([memory.reshape(len(data), *times.shape)[:, :, 1:], newest.astype(memory.dtype)])
        weighed = (held.astype(times.dtype) - zero_point) * times
        totals = weighed.reshape(len(data), bias.size, -1).sum(2) + bias.ravel()
        if data.dtype == np.float32:
            return activated(self.activation, totals), held.reshape(memory.shape)
        return self.output_stage(node).apply(totals), held.reshape(memory.shape)

    def macs(self, node: Node) -> int:
        data, _, features, times, _ = node.inputs
        return data.shape[0] * (features.type.size + times.type.size)

    def feature_multipliers(self, node: Node) -> Multipliers:
        return Multipliers.of([_factor(node.inputs[0], node.inputs[2], node.inputs[1])])

    def output_stage(self, node: Node) -> OutputStage:
        return OutputStage.of([_factor(node.inputs[1], node.inputs[3], node.outputs[0])], node.outputs[0])

    def has_quantized_weights(self, node: Node) -> bool:
        """A hybrid layer's weights are made floats as the file is read, and keep their scale as a mark."""
        return node.inputs[2].type.quantization is not None


def _factor(values: Tensor, weights: Tensor, result: Tensor) -> float:
    """In float32, as TensorFlow Lite Micro has it here."""
    with np.errstate(over="ignore"):
        return float(np.float32(values.scale) * np.float32(weights.scale) / np.float32(result.scale))
