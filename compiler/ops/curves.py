"""LOGISTIC, TANH and HARD_SWISH, in the fixed-point arithmetic that TensorFlow Lite defines.

The first two can also round int16 once, to any scale.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.ops.checks import require, require_range
from microkiln.compiler.ops.fixed_point import INT32_MAX, Multipliers, rounding_shift, saturate16
from microkiln.compiler.ops.pointwise import Pointwise, tabulated
from microkiln.compiler.ops.quantized import Rounded, saturated
from microkiln.compiler.ops.series import exp, reciprocal
from microkiln.compiler.ops.splines import Spline, fitted_spline

_ARGUMENT_BITS = 27  # fraction bits of an int8 sigmoid's argument


@dataclass(frozen=True)
class Sigmoid(Pointwise, Rounded):
    """An S-shaped curve, whose output has a fixed scale and zero point unless it `rounds_once`."""

    is_approximated = True

    output_bits: ClassVar[int]  # fraction bits of an int8 output
    output_zero_point: ClassVar[int]

    # In int16 the curve is a height between two of `logistic_samples`, with `step_bits` more bits than they have.
    step_bits: ClassVar[int]
    ceiling: ClassVar[int]  # the height past the last sample
    origin: ClassVar[int]  # the height that stands for 0
    dropped_bits: ClassVar[int]
    exact_scales: ClassVar[tuple[int, ...]]  # an input scale close to one of these powers of two counts as that

    @abstractmethod
    def curve(self, arguments: Array) -> Array:
        """From Q27 to Q31."""

    def exact(self, x: Array) -> Array:
        return self.real(x)

    def spline(self, data: Tensor, output: Tensor) -> Spline:
        require(data.type.dtype == "int16", "it can round only int16 once")
        return fitted_spline(self.exact, data.scale, output.scale)

    def check_scales(self, data: Tensor, output: Tensor) -> None:
        if self.rounds_once:
            self.spline(data, output)
        if self.rounds_once or data.type.dtype == "uint8":
            return
        wide = output.type.dtype == "int16"
        require_range(output, 15 if wide else self.output_bits, 0 if wide else self.output_zero_point)
        most = 4 if wide else 2**20
        require(2**-27 <= data.scale < most, f"its input scale {data.scale:g} is outside 2^-27 to {most}")

    def int16_scaling(self, data: Tensor) -> tuple[int, int]:
        """The multiplier and the right shift that take an input to steps of 1 / (3 * 2^12)."""
        for power in self.exact_scales:
            if abs(math.log2(data.scale) - power) < 0.001:
                return 3 << (12 + power), 0
        factor, shift = data.scale * 3 * 2**12, 0
        while factor <= 32767 / 2:
            factor, shift = 2 * factor, shift + 1
        return int(factor), shift

    def apply(self, node: Node, centred: Array) -> Array:
        if self.rounds_once:
            return self.spline(node.inputs[0], node.output).apply(centred)
        if node.output.type.dtype == "uint8":
            return tabulated(self.real, node, centred)
        return (self._apply_int16 if node.output.type.dtype == "int16" else self._apply_int8)(node, centred)

    def _apply_int16(self, node: Node, values: Array) -> Array:
        (multiplier, shift), samples = self.int16_scaling(node.inputs[0]), logistic_samples()
        arguments = (values * multiplier + (1 << shift) // 2) >> shift
        steps, within = np.divmod(np.abs(arguments), 1 << self.step_bits)
        below, above = samples.take(steps, mode="clip"), samples.take(steps + 1, mode="clip")
        heights = np.where(steps < 255, (below << self.step_bits) + within * (above - below), self.ceiling)
        heights = np.where(arguments < 0, (2**16 << self.step_bits) - 1 - heights, heights)
        results: Array = (heights - self.origin + (1 << self.dropped_bits) // 2) >> self.dropped_bits
        return results

    def _apply_int8(self, node: Node, centred: Array) -> Array:
        scaling = Multipliers.of([math.ldexp(node.inputs[0].scale, _ARGUMENT_BITS)])
        inside = np.abs(centred) < (15 << _ARGUMENT_BITS) >> int(scaling.exponents[0])
        steps = rounding_shift(self.curve(scaling.apply(centred * inside)), 31 - self.output_bits)
        return np.where(inside, steps + self.output_zero_point, np.sign(centred) * 128).clip(-128, 127)


@dataclass(frozen=True)
class Logistic(Sigmoid):
    name = "LOGISTIC"
    result_range = (0, 1)
    output_bits = 8
    output_zero_point = -128
    step_bits = 9
    ceiling = (2**15 - 1) << 10
    origin = 0
    dropped_bits = 10
    exact_scales = (-12,)

    def real(self, x: Array) -> Array:
        results: Array = 1 / (1 + np.exp(-x).astype(np.float32))  # the rounding shows in a uint8 table
        return results

    def exact(self, x: Array) -> Array:
        return np.asarray((1 + np.tanh(x / 2)) / 2)

    def curve(self, arguments: Array) -> Array:
        upper = reciprocal(exp(-np.abs(arguments), _ARGUMENT_BITS))
        return np.where(arguments < 0, INT32_MAX - upper, upper)


@dataclass(frozen=True)
class Tanh(Sigmoid):
    name = "TANH"
    result_range = (-1, 1)
    output_bits = 7
    output_zero_point = 0
    step_bits = 8
    ceiling = (2**16 - 1) << 8
    origin = 2**23
    dropped_bits = 8
    exact_scales = (-12, -11)

    def real(self, x: Array) -> Array:
        results: Array = np.tanh(x)
        return results

    def curve(self, arguments: Array) -> Array:
        """tanh(x) = 2 / (1 + exp(-2x)) - 1."""
        upper: Array = 2 * reciprocal(exp(-np.abs(arguments), _ARGUMENT_BITS - 1)) - 2**31
        return np.where(arguments < 0, -upper, upper)


@dataclass(frozen=True)
class HardSwish(Pointwise):
    """x times a gate that rises from 0 at -3 to 1 at 3, all in 16 bits."""

    name = "HARD_SWISH"
    dtypes = ("int8", "uint8", "float32")

    def check_scales(self, data: Tensor, output: Tensor) -> None:
        require(2**-20 <= data.scale <= 2**20, f"its input scale {data.scale:g} is outside 2^-20 to 2^20")
        require(2**-7 <= data.scale / output.scale < 2**7, "its scales differ by a factor of 128 or more")

    def real(self, x: Array) -> Array:
        results: Array = x * (x + 3).clip(0, 6) / 6
        return results

    def apply(self, node: Node, centred: Array) -> Array:
        fine, scale = centred << 7, node.inputs[0].scale / 2**7
        to_gate, to_output = (Multipliers.of([scale / unit]) for unit in (3 / 2**15, node.output.scale))
        # The last doubling comes after the multiplication, so that an earlier saturation does not show.
        last = np.minimum(to_gate.left_shifts, 1)
        gate = _times(saturate16(fine << (to_gate.left_shifts - last)), to_gate)
        gate = (rounding_shift(saturate16(gate << last), to_gate.right_shifts) + 2**15) >> 1
        product = gate * _times(fine, to_output)
        steps = rounding_shift(np.sign(product) * (np.abs(product) >> 15), to_output.right_shifts)
        return saturated(steps + node.output.zero_point, node.output)

    def float_error(self, node: Node, values: Sequence[Array], magnitudes: Sequence[Array]) -> Sequence[Array]:
        """It is the input times a gate that has an absolute error."""
        return [4 * (magnitudes[0] + np.abs(values[0]))]


def logistic_samples() -> Array:
    """In Q16 at every 24th from 0, each raised by half the error midway to the next. The last is the highest value."""
    start, middle, end = (2**16 / (1 + np.exp(-(np.arange(255) + offset) / 24)) for offset in (0, 0.5, 1))
    return np.append(np.round(start + (middle - (start + end) / 2) / 2), 2**16 - 1).astype(np.int64)


def _times(values: Array, multipliers: Multipliers) -> Array:
    product: Array = (values * multipliers.short_mantissas + 2**14) >> 15
    return product
