"""Convolutions, as im2col and a GEMM. Two pixels' inputs share a word, so that each multiply serves both."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from microkiln.compiler.backends.scalar.packing import padded, split_excess, weight_words
from microkiln.compiler.backends.scalar.requantize import Levels, ScalarRequantization
from microkiln.compiler.backends.scalar.targets import CALL_BYTES, POINTER_BYTES, Assembly, Isa
from microkiln.compiler.backends.shared.accumulators import Accumulators
from microkiln.compiler.backends.shared.loops import largest_divisor
from microkiln.compiler.backends.shared.windows import padding_bytes
from microkiln.compiler.backends.shared.words import WORD, words
from microkiln.compiler.interface.cost import Budget
from microkiln.compiler.interface.kernel import Function, Kernel, RowWalk
from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.ops.window import Window
from microkiln.templates import Template

MAX_INPUTS = 16000  # so that an offset into the im2col buffer has 16 bits
_WORD_WEIGHTS = 4
_EXCESS_COST = 3  # an excess weight costs as much as separating the two halves of a word this often
_SHALLOW = 8  # below this depth, a pointer for each tap costs more than copying the windows at the borders
_WIDENED = 8  # the inputs that one turn of the im2col loop copies
_IS_EXCESS = 1 << 7  # this bit tells an excess weight from the first word of a scale


@dataclass(frozen=True)
class _Gemm(Assembly):
    pairs: int
    held_pairs: int  # how many the im2col buffer holds
    channels: int
    unrolled: int
    span: int  # how many products are added up before the halves are separated
    levels: Levels
    exactly: Function


@dataclass(frozen=True)
class _Im2col(Assembly):
    runs: int
    length: int
    unrolled: int
    pairs: int
    is_grouped: bool


@dataclass(frozen=True)
class _Tile:
    pairs: int  # of pixels
    channels: int
    span: int

    @classmethod
    def of(cls, window: Window, weights: Array, groups: int, isa: Isa, budget: Budget) -> "_Tile":
        (channels, inputs), pixels = weights.shape, window.output_rows * window.columns.outputs
        room, excess = budget.scalar_im2col_bytes // (WORD * inputs), split_excess(weights, _WORD_WEIGHTS)[1]
        return cls(
            max(1, min(isa.pairs, (pixels + 1) // 2, room)),
            isa.channels if channels // groups % isa.channels == 0 else 1,
            _WORD_WEIGHTS
            if _EXCESS_COST * np.count_nonzero(excess) <= weights.size // _WORD_WEIGHTS
            else _WORD_WEIGHTS // 2,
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
    im2col: Function
    gemms: tuple[Function, ...]  # for one pair, two and so on


def lower(window: Window, acc: Accumulators, zero_point: int, isa: Isa, budget: Budget) -> Kernel:
    (channels, *_, depth), columns = acc.filters.shape, window.columns
    groups, weights = window.depth // depth, padded(acc.filters.reshape(channels, -1), 1, _WORD_WEIGHTS)
    tile, requantization = _Tile.of(window, weights, groups, isa, budget), ScalarRequantization.of(acc)
    pairs, column_bytes = tile.pairs, WORD * tile.pairs * weights.shape[1]
    used = range(1 if columns.outputs % (2 * pairs) else pairs, pairs + 1)
    gemms = tuple(_gemm(each, weights.shape[1], tile, requantization, isa, budget) for each in used)

    by_rows = groups == 1 and columns.dilation == 1 and (depth < _SHALLOW or not columns.is_padded)
    length = depth * (columns.taps if by_rows else 1)
    runs, unrolled = acc.filters[0].size // length, 1 if budget.compact_code else min(length, _WIDENED)
    im2col = _Im2col(isa, "widen", runs, length, unrolled, pairs, groups > 1).function()
    patch_bytes = 2 * pairs * runs * length if by_rows and columns.is_padded else 0

    template = _Convolution(window, channels, groups, by_rows, column_bytes, zero_point, pairs, im2col, gemms)
    constants = {"stream": words(_pack(weights, requantization, groups, tile))}
    if window.rows.is_padded or (columns.is_padded and not by_rows):
        constants["padding"] = padding_bytes(length * groups, zero_point)
    return Kernel(
        Function.of("convolution", template),
        (RowWalk.under(window),),
        window.output_rows,
        constants,
        scratch_bytes=column_bytes + patch_bytes,
        stack_bytes=CALL_BYTES + WORD * 2 * pairs * runs + POINTER_BYTES * (window.rows.taps + runs),
        # A stripe of narrow rows needs enough of them to fill a tile.
        pixels=2 * (min(pairs, isa.least_pairs) if columns.outputs > pairs else pairs),
    )


def _gemm(
    pairs: int, inputs: int, tile: _Tile, requantization: ScalarRequantization, isa: Isa, budget: Budget
) -> Function:
    """The GEMM for `pairs` pairs of pixels, which may be fewer than the im2col buffer holds."""
    is_hot = pairs == tile.pairs and not budget.compact_code
    unrolled = largest_divisor(inputs // _WORD_WEIGHTS, isa.unrolled_words if is_hot else 1)
    shape = pairs, tile.pairs, tile.channels, unrolled, tile.span
    return _Gemm(isa, "multiply", *shape, requantization.levels, requantization.exactly()).function()


def _pack(weights: Array, requantization: ScalarRequantization, groups: int, tile: _Tile) -> Iterator[Array]:
    """The layout "scalar-gemm".

    Each group of a grouped convolution, or else the whole layer, begins with four words: the bytes of the im2col
    buffer, the group's channels, the layer's channels and the output's zero point. Then for each tile of channels:
    - two starts for each channel;
    - for each four inputs, a word from `weight_words` for each channel;
    - for each channel, its excess weights as input's offset << 16 | weight << 8 | `_IS_EXCESS`, and then its scale.
    """
    (channels, inputs), starts = weights.shape, requantization.starts
    pairs, lanes, span = tile.pairs, tile.channels, tile.span
    kept, excess = split_excess(weights, span)
    packed = weight_words(kept)
    # The first accumulator holds both pixels, and the half that each span adds to keep the lower one positive.
    both_starts = np.stack([starts * 0x10001 - inputs // span * 0x8000, starts], 1)
    for first in range(0, channels, lanes):
        if first % (channels // groups) == 0:
            yield np.array([WORD * pairs * inputs, channels // groups, channels, requantization.levels.zero_point])
        yield both_starts[first : first + lanes]
        yield packed[first : first + lanes].T
        for channel in range(first, first + lanes):
            (places,) = excess[channel].nonzero()
            yield (WORD * pairs * places) << 16 | (excess[channel, places] & 0xFF) << 8 | _IS_EXCESS
            yield requantization.scales[channel]
