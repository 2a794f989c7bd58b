"""LOG_SOFTMAX and L2_NORMALIZATION, over the last axis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from microkiln.compiler.ir.graph import Node, Operator
from microkiln.compiler.ir.tensor import Array, Shape, Tensor
from microkiln.compiler.ops.checks import require, require_alike, require_range
from microkiln.compiler.ops.fixed_point import INT32_MIN, Multipliers, rounding_shift
from microkiln.compiler.ops.quantized import is_quantized, saturated
from microkiln.compiler.ops.series import exp, inverse_root, log

LEAST_NORM = 1e-6
_ARGUMENT_BITS = 26  # fraction bits of an int8 logarithm, and of the exponential's argument
_SUM_BITS = 12  # integer bits of the sum of exponentials


@dataclass(frozen=True)
class Normalization(Operator):
    arity = 1
    dtypes: ClassVar[tuple[str, ...]] = ("int8", "uint8", "float32")

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        require(inputs[0].shape, "its input is a scalar")
        return (inputs[0].shape,)

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        require_alike({"input": inputs[0], "output": outputs[0]}, self.dtypes)


@dataclass(frozen=True)
class LogSoftmax(Normalization):
    name = "LOG_SOFTMAX"
    result_range = (-math.inf, 0)

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        super().check_types(inputs, outputs)
        if is_quantized(data := inputs[0]):
            require_range(outputs[0], 4, np.iinfo(data.type.dtype).max)
            require(2**-26 < data.scale < 16, f"its input scale {data.scale:g} is outside 2^-26 to 16")
            require(data.shape[-1] < 2**_SUM_BITS, f"an 8-bit input allows at most {2**_SUM_BITS - 1} classes")

    def scaling(self, node: Node) -> Multipliers:
        """Turns an input's distance below the largest into a Q26 number."""
        return Multipliers.of([node.inputs[0].scale * 2**_ARGUMENT_BITS])

    def terms(self, node: Node) -> Array:
        """The exponentials in Q19, for each such distance that counts."""
        scaling = self.scaling(node)
        distances = np.arange(min(255, (31 << _ARGUMENT_BITS) >> int(scaling.exponents[0])) + 1)
        return rounding_shift(exp(scaling.apply(-distances), _ARGUMENT_BITS), _SUM_BITS)

    @np.errstate(all="ignore")
    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        data = values[0].astype(np.int64 if is_quantized(node.output) else np.float64)
        below = data - data.max(-1, keepdims=True)
        if not is_quantized(node.output):
            return ((below - np.log(np.exp(below).sum(-1, keepdims=True))).astype(np.float32),)
        terms = self.terms(node)
        counts = -below < len(terms)
        logarithm = log((terms.take(-below, mode="clip") * counts).sum(-1, keepdims=True))
        differences = np.where(counts, self.scaling(node).apply(below * counts) - logarithm, INT32_MIN)
        return (saturated(rounding_shift(differences, _ARGUMENT_BITS - 4) + node.output.zero_point, node.output),)

    def float_error(self, node: Node, values: Sequence[Array], magnitudes: Sequence[Array]) -> Sequence[Array]:
        return [4 + node.output.shape[-1] / 4 + (values[0].max(-1, keepdims=True) - values[0])]


@dataclass(frozen=True)
class L2Normalization(Normalization):
    name = "L2_NORMALIZATION"

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        super().check_types(inputs, outputs)
        if is_quantized(data := inputs[0]):
            require_range(outputs[0], 7, 128 * (data.type.dtype == "uint8"))
            require(data.shape[-1] <= 2**15, f"its accumulator could overflow with {data.shape[-1]} squares")

    @np.errstate(all="ignore")
    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        if not is_quantized(node.output):
            norms = np.linalg.norm(values[0].astype(np.float64), axis=-1, keepdims=True)
            return ((values[0] / np.maximum(norms, LEAST_NORM)).astype(np.float32),)
        data = values[0].astype(np.int64) - node.inputs[0].zero_point
        roots = inverse_root(np.square(data).sum(-1, keepdims=True))
        if node.output.type.dtype == "uint8":
            return (saturated(roots.apply(data << 7) + 128, node.output),)
        return (saturated(Multipliers(roots.mantissas, roots.exponents + 7).apply(data), node.output),)

    def term_count(self, node: Node) -> int:
        return node.output.shape[-1]
