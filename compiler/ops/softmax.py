"""SOFTMAX over the last axis, in the fixed-point arithmetic that TensorFlow Lite defines.

To round once, 8-bit values take the same steps with more bits, and the reciprocal takes in any output scale.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Array, Shape, Tensor
from microkiln.compiler.ops.checks import (
    require,
    require_alike,
    require_dtype,
    require_factor,
    require_quantized,
    require_range,
)
from microkiln.compiler.ops.fixed_point import INT32_MAX, Multipliers, bit_lengths, high_multiply, rounding_shift
from microkiln.compiler.ops.quantized import REAL, Rounded, is_quantized
from microkiln.compiler.ops.series import exp, interpolate, reciprocal, sampled

_ARGUMENT_BITS = 26  # fraction bits of the exponential's argument
_SUM_BITS = 12  # integer bits of the sum of exponentials


@dataclass(frozen=True)
class Sharing:
    """How each exponential of 8-bit values becomes its share of their sum, in the output's steps."""

    sum_bits: int  # the integer bits of the sum
    mantissa: int | None  # multiplies half the sum's reciprocal, for an output scale of its own
    shift: int  # the right shift of a product with the reciprocal, before the sum's leading zeros are taken off


@dataclass(frozen=True)
class Softmax(Rounded):
    name = "SOFTMAX"
    arity = 1
    dtypes = REAL
    result_range = (0, 1)

    beta: float = 1.0

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        require(inputs[0].shape, "its input is a scalar")
        return (inputs[0].shape,)

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        (data,), (output,) = inputs, outputs
        require_dtype(data, "input", self.dtypes)
        if not is_quantized(data):
            require_dtype(output, "output", ("float32",))
            require(0 <= self.beta < np.inf, f"its beta {self.beta} is negative or not finite")
            return
        require_quantized(data, "input")
        if self.rounds_once:
            require(data.type.element_bytes == 1, "it cannot round int16 once")
            require_alike({"input": data, "output": output})
            require(0 <= self.beta < np.inf, f"its beta {self.beta} is negative or not finite")
            require(2**-17 < output.scale <= 1, "its output scale is outside 2^-17 to 1")
            require(data.shape[-1] < 2**_SUM_BITS, f"to round once it may have at most {2**_SUM_BITS - 1} classes")
            return
        if data.type.dtype == "int16":
            require_alike({"input": data, "output": output})
            require_range(output, 15, 0)
            require(self.beta > 0, f"its beta {self.beta} is not positive")
            require_factor(self.int16_factor(data), 14)
            require(data.shape[-1] <= 2**16, f"an int16 input allows at most {2**16} classes")
            return
        require_quantized(output, "output", ("int8", "int16") if data.type.dtype == "int8" else ("uint8",))
        limits = np.iinfo(output.type.dtype)
        require_range(output, limits.bits, limits.min)
        require(self.beta * data.scale * 2**_ARGUMENT_BITS > 1, "its beta times its input scale is not above 2^-26")
        require(
            limits.bits == 8 or data.shape[-1] < 2**_SUM_BITS,
            f"an int16 output allows at most {2**_SUM_BITS - 1} classes",
        )

    def exponentials(self, node: Node) -> Array:
        """The exponentials in Q31, for each distance from 0 to 255 below the largest input."""
        if self.rounds_once:
            powers = np.exp(-self.beta * node.inputs[0].scale * np.arange(256))
            return np.asarray(np.rint(powers * 2**31).astype(np.int64).clip(max=INT32_MAX))
        scaling = Multipliers.of([min(self.beta * node.inputs[0].scale * 2**_ARGUMENT_BITS, INT32_MAX)])
        reach = (31 << _ARGUMENT_BITS) >> int(scaling.exponents[0])
        distances = np.arange(256, dtype=np.int64)
        return np.where(distances <= reach, exp(scaling.apply(-np.minimum(distances, reach)), _ARGUMENT_BITS), 0)

    def sharing(self, node: Node) -> Sharing:
        if not self.rounds_once:
            return Sharing(_SUM_BITS, None, _SUM_BITS + 31 - np.iinfo(node.output.type.dtype).bits)
        bits, by = node.output.shape[-1].bit_length(), Multipliers.of([1 / node.output.scale])
        if node.output.scale == 2**-8:
            return Sharing(bits, None, bits + 31 - 8)
        return Sharing(bits, int(by.mantissas[0]), bits + 30 - int(by.exponents[0]))

    def int16_factor(self, data: Tensor) -> float:
        """Turns an input's distance below the largest into steps of the table of exponentials."""
        return data.scale * self.beta / (10 / 65535)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        if not is_quantized(node.output):
            with np.errstate(all="ignore"):
                powers = np.exp((values[0].astype(np.float64) - values[0].max(-1, keepdims=True)) * self.beta)
                return ((powers / powers.sum(-1, keepdims=True)).astype(np.float32),)
        if node.inputs[0].type.dtype == "int16":
            return (self._evaluate_int16(node, values[0].astype(np.int64)),)
        data, limits = values[0].astype(np.int64), np.iinfo(node.output.type.dtype)
        terms, sharing = self.exponentials(node)[data.max(-1, keepdims=True) - data], self.sharing(node)
        # A sum that saturates is so large that every int8 probability rounds to 0 anyway.
        total = np.minimum(rounding_shift(terms, sharing.sum_bits).sum(-1, keepdims=True), INT32_MAX)
        headroom = 32 - bit_lengths(total)
        inverse = reciprocal((total << headroom) - 2**31)
        inverse = high_multiply(inverse + 1 >> 1, sharing.mantissa) if sharing.mantissa else inverse
        steps = rounding_shift(high_multiply(terms, inverse), sharing.shift - headroom)
        return (np.minimum(steps + node.output.zero_point, limits.max).astype(limits.dtype),)

    def _evaluate_int16(self, node: Node, data: Array) -> Array:
        exponentials, reciprocals = int16_tables()
        scaled = Multipliers.of([self.int16_factor(node.inputs[0])]).apply(data - data.max(-1, keepdims=True))
        terms = interpolate(exponentials, scaled + 2**15 - 1)
        total = terms.sum(-1, keepdims=True)
        bits = bit_lengths(total)
        inverse = interpolate(reciprocals, (((total << (31 - bits)) + 2**13) >> 14) - 3 * 2**15)
        return rounding_shift(terms * inverse, bits - 1).clip(0, 2**15 - 1).astype(np.int16)

    def float_error(self, node: Node, values: Sequence[Array], magnitudes: Sequence[Array]) -> Sequence[Array]:
        exponents = (values[0].max(-1, keepdims=True) - values[0]) * self.beta
        return [(4 + node.output.shape[-1] / 4 + exponents) * magnitudes[0]]


@cache
def int16_tables() -> tuple[Array, Array]:
    """exp from -10 to 0, and 1 / (1 + x) from 0 to 1."""
    # Through float64, so that the result does not depend on the host's float32 exp.
    exponentials = sampled(lambda x: np.exp(x.astype(np.float64)).astype(np.float32), 10 / 65535, 2**15 - 1)
    return exponentials, sampled(lambda x: 1 / (1 + x), 1 / 65535, -(2**15))
