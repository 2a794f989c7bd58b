"""Exact ways from an accumulator to a stored value. Each function proves its way per channel, or declines.

An accumulator holds `start + (sum << gain)`, where the kernel chooses the gain. docs/internals/kernels.md says why.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from microkiln.compiler.backends.shared.accumulators import Sums
from microkiln.compiler.backends.shared.line_fit import Lines, finest_shift, first_hit
from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.ops.fixed_point import INT32_MAX, Multipliers
from microkiln.compiler.ops.quantized import OutputStage

MAX_SHIFT = 22  # leaves room in 32 bits for an int8 value above it
_MAX_ADDEND = 2**30  # so that adding it to a product's upper word cannot overflow
_ONLY_SINGLE = "once", "wide"  # the roundings that no other 32-bit form has


@dataclass(frozen=True)
class DspEpilogue:
    """The part of a requantisation that is in the code."""

    kind: Literal["fitted", "shifted", "wide", "single", "long"]
    stage: OutputStage
    words: int  # of parameters per channel
    shift: int = 0

    @property
    def is_line(self) -> bool:
        """Whether it is one multiplication, and a shift that all channels share."""
        return self.kind in ("fitted", "single")

    @property
    def needs_spare(self) -> bool:
        return not self.is_line or self.stage.dtype == "int16"


@dataclass(frozen=True)
class DspRequantization:
    form: DspEpilogue
    starts: Array
    parameters: Array  # [channel, word]


def fitted(
    sums: Sums, gains: Array, shift: int, extra_shifts: Array | int = 0, start_low_halves: Array | None = None
) -> DspRequantization | None:
    """SMMLAR, then SSAT with one shift for all channels: a straight line that takes every step where the exact
    function does. Under a ReLU there nearly always is one. `start_low_halves` dictates that half of each start.
    """
    if sums.stage.dtype == "int16":  # with so many steps, no line takes them all
        return None
    shifts = np.broadcast_to(shift + extra_shifts, gains.shape)
    reach = np.maximum(-sums.lowest, sums.highest) << gains
    if shift < 0 or shifts.max() > MAX_SHIFT or sums.may_wrap.any() or reach.max() > INT32_MAX:
        return None
    lines = Lines(sums, gains, shifts)
    slopes, low, high = lines.widest()
    if (low > high).any():
        return None
    step, bases = (1, np.zeros_like(gains)) if start_low_halves is None else (2**16, start_low_halves & 0xFFFF)
    starts, addends = [], []
    for slope, least, most, base, limit in np.stack([slopes, low, high, bases, INT32_MAX - reach], 1).tolist():
        # The line's offset is start * slope + 2^31 + addend * 2^32, so the start has to supply its low 32 bits.
        count = first_hit(step * slope, base * slope + 2**31 - least, 2**32, most - least)
        if count is None or (start := base + count * step) > limit:
            return None
        starts.append(start)
        addends.append((most - start * slope - 2**31) >> 32)
    if max(map(abs, addends)) >= _MAX_ADDEND:
        return None
    return DspRequantization(
        DspEpilogue("fitted", sums.stage, 2, shift), np.array(starts), np.stack([slopes, addends], 1)
    )


def shifted(sums: Sums, gains: Array) -> DspRequantization | None:
    """SMMLAR on twice the sum, a nudge for negative ties, and each channel's own shift. To the nearest, only SMMLA."""
    if sums.stage.has_fractions:
        return None
    multipliers = sums.stage.multipliers
    shifts = multipliers.right_shifts
    if shifts.min() < 1 or shifts.max() > MAX_SHIFT or (sums.magnitudes << np.maximum(gains, 1)).max() > INT32_MAX:
        return None
    parameters = np.stack([multipliers.mantissas, rounding_addend(sums.stage), shifts], 1)
    return DspRequantization(DspEpilogue("shifted", sums.stage, 3), sums.biases << gains, parameters)


def wide(sums: Sums, gains: Array) -> DspRequantization | None:
    """The reference's own steps, with a 64-bit product. With no gain it never declines."""
    if (sums.magnitudes << gains)[gains > 0].max(initial=0) > INT32_MAX:
        return None
    multipliers = sums.stage.multipliers
    right = multipliers.right_shifts
    words = [multipliers.mantissas, multipliers.left_shifts | right << 8 | np.sign(right) << 31]
    if sums.stage.has_fractions:
        words.append(sums.stage.offsets << multipliers.left_shifts)
    return DspRequantization(DspEpilogue("wide", sums.stage, len(words)), sums.biases << gains, np.stack(words, 1))


def single(sums: Sums, gains: Array, extra_shifts: Array | int = 0) -> DspRequantization | None:
    """For a stage that rounds once, which is a straight line already: SMMLA, then SSAT with one shift."""
    stage, multipliers = sums.stage, sums.stage.multipliers
    if stage.has_fractions:
        return None
    mantissas = multipliers.short_mantissas << 16 if stage.rounding == "wide" else multipliers.mantissas
    exponents = multipliers.exponents + 1 + extra_shifts - gains
    shift = -int(exponents.max())
    shifts = np.broadcast_to(shift + extra_shifts, gains.shape)
    slopes = np.ldexp(mantissas, exponents + shift)
    if shift < 1 or shifts.max() > MAX_SHIFT or (slopes % 1).any() or (sums.magnitudes << gains).max() > INT32_MAX:
        return None
    parameters = np.stack([slopes.astype(np.int64), (2 * stage.zero_point + 1) << (shifts - 1)], 1)
    return DspRequantization(DspEpilogue("single", stage, 2, shift), sums.biases << gains, parameters)


def long(sums: Sums) -> DspRequantization:
    """For 64-bit sums of int16 values, which round once. A start is two words, and so is the half that is added."""
    shifts = sums.stage.shifts
    half = 1 << (shifts - 1)
    parameters = np.stack([sums.stage.mantissas, shifts, half, half >> 32], 1)
    return DspRequantization(
        DspEpilogue("long", sums.stage, 4), np.stack([sums.biases, sums.biases >> 32], 1), parameters
    )


def cheapest(sums: Sums, gains: Array) -> DspRequantization | None:
    """For accumulators whose gain the kernel shifts out again. With no gain it takes all that `has_short_form`."""
    if sums.stage.rounding != "twice" and (plan := single(sums, gains, gains)):
        return plan
    if sums.stage.rounding in _ONLY_SINGLE:
        return None
    shift = finest_shift(sums, MAX_SHIFT - int(gains.max()))
    return fitted(sums, gains, shift, extra_shifts=gains) or shifted(sums, gains) or wide(sums, gains)


def up_to(stage: OutputStage, reach: int) -> DspRequantization:
    """For a stage with one multiplier, and any sum up to `reach` either way."""
    scaling, none = Multipliers(stage.multipliers.mantissas[:1], stage.multipliers.exponents[:1]), np.zeros(1, np.int64)
    sums = Sums(none, none, replace(stage, multipliers=scaling), none - reach, none + reach)
    plan = (stage.is_nearest and single(sums, none)) or shifted(sums, none) or wide(sums, none)
    assert plan is not None
    return plan


def has_short_form(sums: Sums) -> bool:
    """Whether 32-bit accumulators will do."""
    if sums.stage.rounding in _ONLY_SINGLE:
        return single(sums, np.zeros_like(sums.biases)) is not None
    return not (sums.stage.is_wide and sums.may_wrap.any())


def rounding_addend(stage: OutputStage) -> Array:
    """The zero point and a half, as they stand before the right shift."""
    addend: Array = (2 * stage.zero_point + 1) << (stage.multipliers.right_shifts - 1)
    return addend
