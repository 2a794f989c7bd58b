"""The fixed-point exponential, logarithm, reciprocal and root behind the quantised curves and normalisations."""

import math
from collections.abc import Callable

import numpy as np

from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.ops.fixed_point import (
    INT32_MAX,
    INT32_MIN,
    Multipliers,
    bit_lengths,
    high_multiply,
    round_array,
    rounding_shift,
    saturate16,
)


def _fixed(real: float, fraction_bits: int = 31) -> int:
    return round(math.ldexp(real, fraction_bits))


def exp(arguments: Array, fraction_bits: int) -> Array:
    """exp of numbers up to 0, in Q31: a Taylor series within one quarter, times a factor per higher bit."""
    quarter = 1 << (fraction_bits - 2)
    within = (arguments & (quarter - 1)) - quarter
    x = (within << (31 - fraction_bits)) + _fixed(1 / 8)
    square = high_multiply(x, x)
    cubic = high_multiply(rounding_shift(high_multiply(square, square), 2) + high_multiply(square, x), _fixed(1 / 3))
    centre = _fixed(math.exp(-1 / 8))
    result = centre + high_multiply(x + rounding_shift(cubic + square, 1), centre)
    quarters = (within - arguments) // quarter
    for bit in range(7):
        result = np.where(quarters >> bit & 1, high_multiply(result, _fixed(math.exp(-(2**bit) / 4))), result)
    return np.where(arguments == 0, INT32_MAX, result)


def reciprocal(fractions: Array) -> Array:
    """1 / (1 + f) for Q31 numbers f from 0 to 1: three Newton steps in Q29."""
    half = (fractions + 2**31) >> 1
    estimate: Array = _fixed(48 / 17, 29) + high_multiply(half, _fixed(-32 / 17, 29))
    for _ in range(3):
        correction = high_multiply(estimate, _fixed(1, 29) - high_multiply(half, estimate))
        estimate = estimate + np.clip(correction << 2, INT32_MIN, INT32_MAX)
    return (estimate << 1).clip(max=INT32_MAX)


def inverse_root(values: Array) -> Multipliers:
    """1 / sqrt of integers, by five Newton steps in Q28. Those below 1 count as 1."""
    pairs = (bit_lengths(values.clip(min=1)) - 28) >> 1  # pairs of bits to drop, to come within 2^27 to 2^29
    half = rounding_shift((values.clip(min=1) >> 2 * pairs.clip(min=0) << -2 * pairs.clip(max=0)) >> 1, 1)
    estimate = np.full_like(half, _fixed(1, 28))
    for _ in range(5):
        cube = (high_multiply(high_multiply(estimate, estimate), estimate) << 6).clip(max=INT32_MAX)
        estimate = (high_multiply(estimate, _fixed(1.5, 28)) - high_multiply(half, cube)) << 3
    mantissas, shifts = high_multiply(estimate, _fixed(0.5**0.5)), 11 + pairs
    mantissas = np.where(values <= 1, INT32_MAX, mantissas << (-shifts).clip(min=0))
    return Multipliers(mantissas, -shifts.clip(min=0))


def log(values: Array) -> Array:
    """From Q19 numbers of 1 or more to Q26: a whole number of half powers of 2, and a rational function of the rest."""
    root, centre, k = _fixed(0.5**0.5), _fixed(0.5**0.25), 2**0.25
    bits, lower_bits = bit_lengths(values), bit_lengths(high_multiply(values, root))
    rest = np.minimum(high_multiply(values << (31 - bits), root) << 1, values << (31 - lower_bits)).clip(max=INT32_MAX)
    powers = np.maximum(((bits - 20) << 25) + 2**23, ((lower_bits - 19) << 25) - 2**23)
    mean, q = (rest + centre + 1) >> 1, 2 * (rest - centre)
    square = high_multiply(q, q)
    above = high_multiply(q, rest) + high_multiply(high_multiply(q, square), _fixed(11 / 240 * k))
    slope = _fixed(2 / k - k) + q + high_multiply(square, _fixed(k / 20))
    below = high_multiply(mean, slope) + high_multiply(q, _fixed(k / 4))
    halved = high_multiply(powers, _fixed(math.log(2))) + high_multiply(rounding_shift(above, 6), reciprocal(below))
    return np.asarray(2 * halved)


def sampled(function: Callable[[Array], Array], step: float, zero_point: int, output_step: float = 2 / 65535) -> Array:
    """A function of int16 values at 513 points, each moved by half the error midway to the next. All in float32."""
    low, high = (np.float32(step) * np.float32(end - zero_point) for end in (-(2**15), 2**15 - 1))
    unit = np.float32(output_step)
    width, gain = (high - low) / 512, np.float32(2**16) / (unit * (2**15 - 1) + unit * 2**15)
    points = low + np.arange(513, dtype=np.float32) * width
    values = function(points) * gain
    starts, middles = round_array(values[:-1]), round_array(function(points[:-1] + width / 2) * gain)
    errors = round_array((values[1:] + starts.astype(np.float32)) / 2) - middles
    last = round_array(function(np.array([high])) * gain)
    samples = np.append(starts - round_array(np.nan_to_num(errors / 2, posinf=0, neginf=0)), last)
    return saturate16(np.nan_to_num(samples)).astype(np.int64)


def interpolate(samples: Array, values: Array) -> Array:
    """Interpolates between the points of `sampled`. Values beyond int16 saturate."""
    index, within = np.divmod(saturate16(values) + 2**15, 128)
    result: Array = samples[index] + (((samples[index + 1] - samples[index]) * within + 64) >> 7)
    return result
