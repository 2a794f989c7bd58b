"""Convolutions: two pixels share a word, so that each multiply serves both."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from microkiln.compiler.backends.scalar.packing import padded, split_excess, weight_words
from microkiln.compiler.backends.scalar.requantize import Levels, ScalarRequantization
from microkiln.compiler.backends.scalar.targets import CALL_BYTES, POINTER_BYTES, Assembly, Isa
from microkiln.compiler.backends.shared.accumulators import Sums
from microkiln.compiler.backends.shared.loops import largest_divisor
from microkiln.compiler.backends.shared.windows import padding_bytes
from microkiln.compiler.backends.shared.words import WORD, words
from microkiln.compiler.interface.cost import Budget
from microkiln.compiler.interface.kernel import Function, Kernel, RowWalk
from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.ops.window import Window
from microkiln.templates import Template

MAX_INPUTS = 16000  # so that an offset into the columns has 16 bits
_GROUP = 4  # weights in a word
_EXCESS_COST = 3  # of an excess weight, in partings of the two halves
_SHALLOW = 8  # below this depth, a pointer for each tap costs more than copying the windows at the borders
_WIDENED = 8  # inputs in a turn of that loop
_IS_EXCESS = 1 << 7  # which is clear in the first word of a scale


@dataclass(frozen=True)
class _Multiply(Assembly):
    pairs: int
    held_pairs: int  # in the columns
    channels: int
    unrolled: int
    span: int  # of weights whose products are summed before the halves are parted
    levels: Levels
    exactly: Function


@dataclass(frozen=True)
class _Widen(Assembly):
    runs: int
    length: int
    unrolled: int
    pairs: int
    is_grouped: bool


@dataclass(frozen=True)
class _Blocking:
    pairs: int  # of pixels at once
    channels: int  # at once
    span: int

    @classmethod
    def of(cls, window: Window, weights: Array, groups: int, isa: Isa, budget: Budget) -> "_Blocking":
        (channels, inputs), pixels = weights.shape, window.output_rows * window.columns.outputs
        room, excess = budget.scalar_im2col_bytes // (WORD * inputs), split_excess(weights, _GROUP)[1]
        return cls(
            max(1, min(isa.pairs, (pixels + 1) // 2, room)),
            isa.channels if channels // groups % isa.channels == 0 else 1,
            _GROUP if _EXCESS_COST * np.count_nonzero(excess) <= weights.size // _GROUP else _GROUP // 2,
        )


@dataclass(frozen=True)
class _Convolution(Template):
    path = "kernels/scalar/convolution.c.j2"
    window: Window
    channels: int
    groups: int
    by_rows: bool  # whether a run of inputs is a whole row of the window, and not one tap
    patch_offset: int
    zero_point: int
    pairs: int
    widen: Function
    multiplies: tuple[Function, ...]  # for one pair, two and so on


def lower(window: Window, sums: Sums, zero_point: int, isa: Isa, budget: Budget) -> Kernel:
    (channels, *_, depth), columns = sums.filters.shape, window.columns
    groups, weights = window.depth // depth, padded(sums.filters.reshape(channels, -1), 1, _GROUP)
    blocking, requantization = _Blocking.of(window, weights, groups, isa, budget), ScalarRequantization.of(sums)
    pairs, column_bytes = blocking.pairs, WORD * blocking.pairs * weights.shape[1]
    used = range(1 if columns.outputs % (2 * pairs) else pairs, pairs + 1)
    multiplies = tuple(_multiply(each, weights.shape[1], blocking, requantization, isa, budget) for each in used)

    by_rows = groups == 1 and columns.dilation == 1 and (depth < _SHALLOW or not columns.is_padded)
    length = depth * (columns.taps if by_rows else 1)
    runs, unrolled = sums.filters[0].size // length, 1 if budget.compact_code else min(length, _WIDENED)
    widen = _Widen(isa, "widen", runs, length, unrolled, pairs, groups > 1).function()
    patch_bytes = 2 * pairs * runs * length if by_rows and columns.is_padded else 0

    template = _Convolution(window, channels, groups, by_rows, column_bytes, zero_point, pairs, widen, multiplies)
    constants = {"stream": words(_stream(weights, requantization, groups, blocking))}
    if window.rows.is_padded or (columns.is_padded and not by_rows):
        constants["padding"] = padding_bytes(length * groups, zero_point)
    return Kernel(
        Function.of("convolution", template),
        (RowWalk.under(window),),
        window.output_rows,
        constants,
        scratch_bytes=column_bytes + patch_bytes,
        stack_bytes=CALL_BYTES + WORD * 2 * pairs * runs + POINTER_BYTES * (window.rows.taps + runs),
        # Strips of narrow rows would hold nothing but small blocks.
        pixels=2 * (min(pairs, isa.least_pairs) if columns.outputs > pairs else pairs),
    )


def _multiply(
    pairs: int, inputs: int, blocking: _Blocking, requantization: ScalarRequantization, isa: Isa, budget: Budget
) -> Function:
    """For so many of the pairs that the columns hold."""
    is_hot = pairs == blocking.pairs and not budget.compact_code
    unrolled = largest_divisor(inputs // _GROUP, isa.unrolled_groups if is_hot else 1)
    shape = pairs, blocking.pairs, blocking.channels, unrolled, blocking.span
    return _Multiply(isa, "multiply", *shape, requantization.levels, requantization.exactly()).function()


def _stream(weights: Array, requantization: ScalarRequantization, groups: int, blocking: _Blocking) -> Iterator[Array]:
    """For each group: the bytes of the columns, its channels, those of a pixel, and the zero point. Then for each block
    of channels: their starts, their weights, and each one's excess weights and scale."""
    (channels, inputs), starts = weights.shape, requantization.starts
    pairs, block, span = blocking.pairs, blocking.channels, blocking.span
    kept, excess = split_excess(weights, span)
    packed = weight_words(kept)
    # The first accumulator holds both sums, and the half that each span adds to keep the lower one positive.
    both_starts = np.stack([starts * 0x10001 - inputs // span * 0x8000, starts], 1)
    for first in range(0, channels, block):
        if first % (channels // groups) == 0:
            yield np.array([WORD * pairs * inputs, channels // groups, channels, requantization.levels.zero_point])
        yield both_starts[first : first + block]
        yield packed[first : first + block].T
        for channel in range(first, first + block):
            (places,) = excess[channel].nonzero()
            yield (WORD * pairs * places) << 16 | (excess[channel, places] & 0xFF) << 8 | _IS_EXCESS
            yield requantization.scales[channel]
