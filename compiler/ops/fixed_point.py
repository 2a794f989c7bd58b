"""The integer arithmetic that defines a bit-exact result. Arrays are int64, and hold 32-bit values."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from microkiln.compiler.ir.tensor import Array

INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1
SIGNIFICANT_BITS = 24  # a mantissa that rounds to the nearest has as many bits as a float32's
FRACTION_BITS = 31 - SIGNIFICANT_BITS  # a bias's fraction fits below that mantissa in one word


def round_half_away(value: float) -> int:
    return int(math.copysign(math.floor(abs(value) + 0.5), value))


def round_array(values: Array) -> Array:
    """Rounds float32 values, with ties away from zero."""
    rounded: Array = np.trunc(values.astype(np.float64) + np.copysign(0.5, values))
    return rounded


def bit_lengths(values: Array) -> Array:
    return np.frexp(values)[1].astype(np.int64)


def wrap32(values: Array) -> Array:
    return values.astype(np.int32).astype(np.int64)


def saturate16(values: Array) -> Array:
    return values.clip(-(2**15), 2**15 - 1)


def high_multiply(a: Array, b: Array | int) -> Array:
    """The product of two Q31 numbers, with ties rounded up."""
    rounded: Array = np.right_shift(a * b + 2**30, 31)
    return rounded.clip(max=INT32_MAX)


def rounding_shift(values: Array, bits: Array | int) -> Array:
    """Divides by 2**bits, with ties rounded away from zero."""
    magnitudes: Array = (np.abs(values) + ((np.int64(1) << bits) >> 1)) >> bits
    return np.where(values < 0, -magnitudes, magnitudes)


@dataclass(frozen=True)
class Multipliers:
    """Real factors, each as mantissa * 2**(exponent - 31)."""

    mantissas: Array
    exponents: Array

    @classmethod
    def of(cls, factors: Iterable[float]) -> "Multipliers":
        mantissas, exponents = np.array([_split(factor) for factor in factors], np.int64).T
        return cls(mantissas, exponents)

    @classmethod
    def untied(cls, factors: Iterable[float]) -> "Multipliers":
        """Multipliers of `SIGNIFICANT_BITS`, whose products within 16 bits never lie midway between two integers.

        Hardware then need not agree on ties. A factor such as 1/4 grows by its last bit, which takes them from zero.
        """
        mantissas, exponents = np.array([_split(factor, SIGNIFICANT_BITS) for factor in factors], np.int64).T
        odd_parts = mantissas // np.maximum(mantissas & -mantissas, 1)
        return cls(mantissas + ((odd_parts > 0) & (odd_parts < 2**17)) << FRACTION_BITS, exponents)

    @property
    def left_shifts(self) -> Array:
        return np.maximum(self.exponents, 0)

    @property
    def right_shifts(self) -> Array:
        return np.maximum(-self.exponents, 0)

    @property
    def short_mantissas(self) -> Array:
        """The mantissas, rounded to Q15."""
        rounded: Array = (self.mantissas + 2**15) >> 16
        return rounded.clip(max=2**15 - 1)

    def apply_once(self, values: Array) -> Array:
        """Scales along the last axis, rounding once."""
        return wrap32(((wrap32(values) * self.mantissas >> (30 - self.exponents)) + 1) >> 1)

    def apply_nearest(self, values: Array, fractions: Array | int = 0) -> Array:
        """Scales 40-bit values with their fractions, by `untied` multipliers."""
        mantissas, shifts = self.mantissas >> FRACTION_BITS, SIGNIFICANT_BITS - self.exponents
        products = values * mantissas + (fractions * mantissas >> FRACTION_BITS)
        return np.asarray((products >> shifts - 1) + 1 >> 1)

    def apply_wide(self, values: Array) -> Array:
        """Scales 48-bit values, by the short mantissas and rounding once."""
        return wrap32(((values * self.short_mantissas >> (14 - self.exponents)) + 1) >> 1)

    def apply(self, values: Array) -> Array:
        """Scales along the last axis, rounding twice as TensorFlow Lite Micro does."""
        return rounding_shift(high_multiply(wrap32(values << self.left_shifts), self.mantissas), self.right_shifts)


def _split(factor: float, bits: int = 31) -> tuple[int, int]:
    fraction, exponent = math.frexp(factor)
    mantissa = round_half_away(fraction * 2**bits)
    if mantissa == 2**bits:
        mantissa, exponent = 2 ** (bits - 1), exponent + 1
    return (mantissa, exponent) if exponent >= -31 else (0, 0)
