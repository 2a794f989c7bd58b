"""Winograd's F(4, 3) along the rows, in exact integers: four outputs of three taps take 6 products instead of 12.

A tile is six input columns. It becomes six 16-bit terms, each of which is summed over the window's rows and channels
with weights of its own. Combining the six sums gives 24 times each of the four outputs.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from microkiln.compiler.backends.arm_dsp import requantize
from microkiln.compiler.backends.arm_dsp.choices import Candidate
from microkiln.compiler.backends.arm_dsp.layer import WeightedLayer
from microkiln.compiler.backends.arm_dsp.packing import halves
from microkiln.compiler.backends.arm_dsp.requantize import DspEpilogue
from microkiln.compiler.backends.shared.arm.im2col import widened_order
from microkiln.compiler.backends.shared.arm.reach import MAX_OFFSET
from microkiln.compiler.backends.shared.loops import Unrolling
from microkiln.compiler.backends.shared.windows import padding_row, windowed_kernel
from microkiln.compiler.backends.shared.words import WORD, words
from microkiln.compiler.interface.kernel import Function, Kernel
from microkiln.compiler.ops.window import Window
from microkiln.templates import Template

_WEIGHTS = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]])  # by term and tap
_TERMS, _TAPS = _WEIGHTS.shape
_TILE, _PIXELS, _LANES = 4, 8, 4  # outputs of one tile, of the two that go together, and channels
_MAX_WIDTH = 2**16  # of a row, as each of its tiles has an entry in a table
_GAIN = 3  # what is left of 24 after an exact division by 3
_STEPS = 14  # of code, which keeps the loops near 1 KiB
_STEP_BYTES = 2 * _TERMS * WORD  # two inputs of each term of both tiles
_SUMS_BYTES = 2 * _TERMS * _LANES * WORD


@dataclass(frozen=True)
class _Transform(Template):
    path = "kernels/arm_dsp/winograd_input.S.j2"
    rows: int
    depth: int
    inside: range  # of a tile's columns
    zero_point: int


@dataclass(frozen=True)
class _Multiply(Template):
    path = "kernels/arm_dsp/winograd.S.j2"
    channels: int
    unrolling: Unrolling
    form: DspEpilogue


@dataclass(frozen=True)
class _Rows(Template):
    path = "kernels/arm_dsp/winograd.c.j2"
    window: Window
    channels: int
    chunk_bytes: int
    transforms: tuple[tuple[Function, ...], ...]  # by tile, and by chunk of three taps
    multiply: Function


def choices(layer: WeightedLayer) -> Iterator[Candidate]:
    window, axis, channels = layer.window, layer.window.columns, layer.channels
    has_shape = axis.stride == axis.dilation == 1 and axis.taps >= _TAPS and _PIXELS <= axis.outputs <= _MAX_WIDTH
    in_reach = max((_TERMS - 1) * window.depth, _PIXELS * channels) <= MAX_OFFSET
    if not (has_shape and in_reach and window.depth % WORD == channels % _LANES == 0) or layer.budget.compact_code:
        return
    steps = window.rows.taps * -(-axis.taps // _TAPS) * window.depth // 2
    pair = channels // _LANES * _TERMS * (16.5 * steps + 22) + channels * 52 + 85 * steps + 200
    flash = channels * _TERMS * steps * WORD + 2000
    cycles = window.output_rows * -(-axis.outputs // _PIXELS) * pair
    yield Candidate(cycles, flash, steps * _STEP_BYTES + _SUMS_BYTES, partial(_build, layer, steps))


def _build(layer: WeightedLayer, steps: int) -> Kernel | None:
    window, sums, zero_point = layer.window, layer.sums, layer.zero_point
    axis, (channels, rows, _, depth) = window.columns, sums.filters.shape
    if (plan := requantize.cheapest(sums, np.full(channels, _GAIN))) is None:
        return None
    chunks = np.pad(sums.filters, ((0, 0), (0, 0), (0, -axis.taps % _TAPS), (0, 0)))[..., widened_order(depth)]
    chunks = chunks.reshape(channels, rows, -1, _TAPS, depth)
    weights = np.einsum("pt,crktd->cpkrd", _WEIGHTS, chunks).reshape(-1, _LANES, _TERMS * steps, 2)
    pairs = halves(weights[..., 0], weights[..., 1]).swapaxes(1, 2).reshape(len(weights), -1)
    endings = np.column_stack([plan.starts, plan.parameters]).reshape(len(weights), -1)

    @cache
    def transform(inside: range) -> Function:
        return Function.of("transform", _Transform(rows, depth, inside, zero_point))

    # The last eight outputs may overlap those before.
    tiles = [min(x, axis.outputs - _PIXELS) + tile for x in range(0, axis.outputs, _PIXELS) for tile in (0, _TILE)]
    firsts = [[axis.position(x, tap) for tap in range(0, axis.taps, _TAPS)] for x in tiles]
    transforms = tuple(tuple(transform(range(max(0, -x), min(_TERMS, axis.size - x))) for x in row) for row in firsts)
    multiply = Function.of("multiply", _Multiply(channels, Unrolling.of(steps, _STEPS), plan.form))
    entry = Function.of("winograd", _Rows(window, channels, rows * depth // 2 * _STEP_BYTES, transforms, multiply))
    stream, padding = words([np.column_stack([pairs, endings])]), padding_row(window, zero_point)
    return windowed_kernel(entry, window, stream, padding, scratch_bytes=steps * _STEP_BYTES + _SUMS_BYTES)
