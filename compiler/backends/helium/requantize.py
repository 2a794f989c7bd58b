"""The epilogues, which requantise accumulators to int8, eight channels at a time: four even, then four odd."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from microkiln.compiler.backends.shared.accumulators import Accumulators
from microkiln.compiler.backends.shared.line_fit import Lines, finest_shift, first_hit
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.ops.convolution import Weighted
from microkiln.compiler.ops.fixed_point import INT32_MAX

OCTET = 8
HEADROOM = 2**20  # an accumulator stays this far from overflow, so that a kernel can add offsets of its own
_MAX_NARROWING_SHIFT = 16


@dataclass(frozen=True)
class HeliumEpilogue:
    """The part of a requantisation that is in the code. Its `kind` also names the layout of the parameters."""

    kind: Literal["fitted", "shifted", "wide"]
    low: int
    high: int
    zero_point: int = 0
    shift: int = 0
    is_nearest: bool = False


@dataclass(frozen=True)
class HeliumRequantization:
    """Each array has a value per channel, in the type in which the code loads it."""

    epilogue: HeliumEpilogue
    starts: Array  # the accumulators' first values
    scaling: tuple[Array, ...]  # loaded for four channels
    finishing: tuple[Array, ...] = ()  # loaded for all eight

    @classmethod
    def of(cls, acc: Accumulators) -> "HeliumRequantization":
        return _fitted(acc) or _stepwise(acc)


def unfitted_fractions(node: Node) -> str | None:
    """Refuses a bias with fractions unless a line fits, since the other epilogues have no place for them."""
    assert isinstance(node.op, Weighted)
    if node.op.bias_fractions and (acc := Accumulators.of(node)).stage.has_fractions and not _fitted(acc):
        return "no line fits the fractions of its bias"
    return None


def _fitted(acc: Accumulators) -> HeliumRequantization | None:
    """A straight line that steps at the same accumulators as the reference, if there is one.

    `scaling` is the int32 slopes, and `finishing` the int16 addends. The result is narrowed to 16 bits before its
    addend comes in, so the start has to supply all of the offset below one output step.
    """
    shift, zeros = finest_shift(acc, _MAX_NARROWING_SHIFT), np.zeros_like(acc.biases)
    if shift < 1 or acc.may_wrap.any():
        return None
    bits, starts, addends = 32 + shift, [], []
    slopes, low, high = Lines(acc, zeros, zeros + shift).widest()
    for slope, least, most, lowest, highest in np.stack([slopes, low, high, acc.lowest, acc.highest], 1).tolist():
        start = first_hit(slope, -least, 1 << bits, most - least) if least <= most else None
        if start is None or start + highest > INT32_MAX - HEADROOM or lowest < HEADROOM - INT32_MAX:
            return None
        addend = (most - start * slope) >> bits
        if any(abs(((start + extreme) * slope >> bits) + addend) >= 2**15 for extreme in (lowest, highest)):
            return None
        starts.append(start)
        addends.append(addend)
    epilogue = HeliumEpilogue("fitted", acc.stage.low, acc.stage.high, shift=shift)
    return HeliumRequantization(
        epilogue, np.array(starts, "<i4"), (slopes.astype("<i4"),), (np.array(addends).astype("<i2"),)
    )


def _stepwise(acc: Accumulators) -> HeliumRequantization:
    """The reference's own steps, which Helium has instructions for.

    For the kind `shifted`, `scaling` is the int32 mantissas and the negated int8 right shifts. The kind `wide` has int8
    left shifts before those.
    """
    stage, multipliers = acc.stage, acc.stage.multipliers
    # Only the right shift rounds to the nearest, so a channel without one is shifted left by 1 and back again.
    extra = stage.is_nearest & (multipliers.right_shifts == 0)
    scaling = multipliers.mantissas.astype("<i4"), (-multipliers.right_shifts - extra).astype("i1")
    is_wide = multipliers.right_shifts.min() == 0
    epilogue = HeliumEpilogue(
        "wide" if is_wide else "shifted", stage.low, stage.high, stage.zero_point, is_nearest=stage.is_nearest
    )
    lefts = ((multipliers.left_shifts + extra).astype("i1"),) if is_wide else ()
    return HeliumRequantization(epilogue, acc.biases.astype("<i4"), (*lefts, *scaling))
