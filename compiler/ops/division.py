"""Quotients, remainders and powers. An integer divisor of 0 ends the run, and floats follow IEEE 754."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.ops.binary import Arithmetic, Binary, centred
from microkiln.compiler.ops.checks import require, require_data
from microkiln.compiler.ops.fixed_point import bit_lengths, high_multiply, rounding_shift
from microkiln.compiler.ops.quantized import PLAIN, activated, is_quantized
from microkiln.compiler.ops.series import reciprocal

_POW_ERROR = 2e-5  # relative to the result


@dataclass(frozen=True)
class Div(Arithmetic):
    """Plain integers are rounded towards zero.

    TensorFlow Lite's shift overflows for quantised quotients below half a step. Here those are 0.
    """

    name = "DIV"
    refuses = "zero"

    def check_scales(self, inputs: Sequence[Tensor], output: Tensor) -> None:
        require(inputs[1].scale, "its divisor has the scale 0")
        super().check_scales(inputs, output)

    def output_factor(self, inputs: Sequence[Tensor], output: Tensor) -> float:
        return inputs[0].scale / (inputs[1].scale * output.scale)

    def combine(self, node: Node, values: Sequence[Array]) -> Array:
        if node.output.type.dtype == "float32":
            return activated(self.activation, values[0] / values[1])
        dividends, divisors = centred(node, values) if is_quantized(node.output) else values
        _require_divisors(node, divisors)
        if not is_quantized(node.output):
            return activated(self.activation, (dividends - np.fmod(dividends, divisors)) // divisors)
        # Both are shifted up as far as 32 bits allow, and the divisor becomes a reciprocal.
        dividends, divisors, stage = dividends * np.sign(divisors), np.abs(divisors), self.output_stage(node)
        headroom, bits = 31 - bit_lengths(np.where(dividends < 0, ~dividends, dividends)), bit_lengths(divisors)
        quotients = high_multiply(dividends << headroom, reciprocal((divisors << (32 - bits)) - 2**31))
        shifts = (headroom + bits - 1 - stage.multipliers.exponents).clip(0, 40)  # at 0 it saturates anyway
        return stage.store(rounding_shift(high_multiply(quotients, stage.multipliers.mantissas), shifts))


@dataclass(frozen=True)
class FloorDiv(Binary):
    name = "FLOOR_DIV"
    dtypes = PLAIN
    refuses = "zero"

    def combine(self, node: Node, values: Sequence[Array]) -> Array:
        _require_divisors(node, values[1])
        is_float = node.output.type.dtype == "float32"
        quotients: Array = np.floor(values[0].astype(np.float64) / values[1]) if is_float else values[0] // values[1]
        return quotients


@dataclass(frozen=True)
class FloorMod(Binary):
    """The remainder has the sign of the divisor."""

    name = "FLOOR_MOD"
    dtypes = PLAIN
    is_exact = True
    refuses = "zero"

    def combine(self, node: Node, values: Sequence[Array]) -> Array:
        _require_divisors(node, values[1])
        remainders: Array = np.mod(values[0], values[1])
        return remainders


@dataclass(frozen=True)
class Pow(Binary):
    name = "POW"
    dtypes = ("float32", "int32")
    refuses = "negative"

    def combine(self, node: Node, values: Sequence[Array]) -> Array:
        is_float = node.output.type.dtype == "float32"
        require_data(is_float or values[1].min() >= 0, node, "an integer exponent is negative")
        powers: Array = np.power(values[0].astype(np.float64) if is_float else values[0], values[1])
        return powers

    def float_error(self, node: Node, values: Sequence[Array], magnitudes: Sequence[Array]) -> Sequence[Array]:
        return [_POW_ERROR * 2**24 * magnitudes[0]]


def _require_divisors(node: Node, divisors: Array) -> None:
    require_data(divisors.dtype.kind == "f" or divisors.all(), node, "it divides by zero")
