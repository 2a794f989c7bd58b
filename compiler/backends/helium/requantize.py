"""From vectors of sums to stored int8 values, eight channels at a time: the four even ones, then the four odd ones."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from microkiln.compiler.backends.shared.accumulators import Sums
from microkiln.compiler.backends.shared.line_fit import Lines, finest_shift, first_hit
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.ops.convolution import Weighted
from microkiln.compiler.ops.fixed_point import INT32_MAX

OCTET = 8
HEADROOM = 2**20  # that a fitted accumulator leaves below overflow, for a kernel's own offsets
_MAX_NARROWING_SHIFT = 16


@dataclass(frozen=True)
class HeliumEpilogue:
    """The part of a requantisation that is in the code."""

    kind: Literal["fitted", "shifted", "wide"]
    low: int
    high: int
    zero_point: int = 0
    shift: int = 0
    is_nearest: bool = False


@dataclass(frozen=True)
class HeliumRequantization:
    """Each array has a value per channel, in the type in which the code loads it."""

    form: HeliumEpilogue
    starts: Array  # of the accumulators
    scaling: tuple[Array, ...]  # loaded for four channels
    finishing: tuple[Array, ...] = ()  # loaded for all eight

    @classmethod
    def of(cls, sums: Sums) -> "HeliumRequantization":
        return _fitted(sums) or _stepwise(sums)


def unfitted_fractions(node: Node) -> str | None:
    """Only a fitted line has a place for the fractions of a bias."""
    assert isinstance(node.op, Weighted)
    if node.op.bias_fractions and (sums := Sums.of(node)).stage.has_fractions and not _fitted(sums):
        return "no line fits the fractions of its bias"
    return None


def _fitted(sums: Sums) -> HeliumRequantization | None:
    """A straight line that takes every step where the reference does. It is narrowed to 16 bits before its addend
    comes in, so the start has to supply all of the offset below one output step."""
    shift, zeros = finest_shift(sums, _MAX_NARROWING_SHIFT), np.zeros_like(sums.biases)
    if shift < 1 or sums.may_wrap.any():
        return None
    bits, starts, addends = 32 + shift, [], []
    slopes, low, high = Lines(sums, zeros, zeros + shift).widest()
    for slope, least, most, lowest, highest in np.stack([slopes, low, high, sums.lowest, sums.highest], 1).tolist():
        start = first_hit(slope, -least, 1 << bits, most - least) if least <= most else None
        if start is None or start + highest > INT32_MAX - HEADROOM or lowest < HEADROOM - INT32_MAX:
            return None
        addend = (most - start * slope) >> bits
        if any(abs(((start + extreme) * slope >> bits) + addend) >= 2**15 for extreme in (lowest, highest)):
            return None
        starts.append(start)
        addends.append(addend)
    form = HeliumEpilogue("fitted", sums.stage.low, sums.stage.high, shift=shift)
    return HeliumRequantization(
        form, np.array(starts, "<i4"), (slopes.astype("<i4"),), (np.array(addends).astype("<i2"),)
    )


def _stepwise(sums: Sums) -> HeliumRequantization:
    """The reference's own steps, which Helium has instructions for."""
    stage, multipliers = sums.stage, sums.stage.multipliers
    extra = stage.is_nearest & (multipliers.right_shifts == 0)  # a bit each way, as only the right shift rounds there
    scaling = multipliers.mantissas.astype("<i4"), (-multipliers.right_shifts - extra).astype("i1")
    is_wide = multipliers.right_shifts.min() == 0
    form = HeliumEpilogue(
        "wide" if is_wide else "shifted", stage.low, stage.high, stage.zero_point, is_nearest=stage.is_nearest
    )
    lefts = ((multipliers.left_shifts + extra).astype("i1"),) if is_wide else ()
    return HeliumRequantization(form, sums.biases.astype("<i4"), (*lefts, *scaling))
