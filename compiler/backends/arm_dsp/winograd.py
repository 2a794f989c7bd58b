"""Winograd's F(4, 3) along the rows, in exact integers: four outputs of three taps take 6 products instead of 12.

A tile is six input columns. It becomes six 16-bit terms, each of which is accumulated over the window's rows and
channels with weights of its own. Combining the six accumulators gives 24 times each of the four outputs.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from microkiln.compiler.backends.arm_dsp import requantize
from microkiln.compiler.backends.arm_dsp.candidates import KernelCandidate
from microkiln.compiler.backends.arm_dsp.layer import WeightedLayer
from microkiln.compiler.backends.arm_dsp.packing import halves
from microkiln.compiler.backends.arm_dsp.requantize import DspEpilogue, DspRequantization
from microkiln.compiler.backends.shared.arm.im2col import widened_order
from microkiln.compiler.backends.shared.arm.reach import MAX_OFFSET
from microkiln.compiler.backends.shared.loops import Unrolling
from microkiln.compiler.backends.shared.windows import padding_row, windowed_kernel
from microkiln.compiler.backends.shared.words import WORD, words
from microkiln.compiler.interface.kernel import Function, Kernel
from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.ops.window import Window
from microkiln.templates import Template

_WEIGHTS = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]])  # by term and tap
_TERMS, _TAPS = _WEIGHTS.shape
_TILE, _PIXELS, _LANES = 4, 8, 4  # a tile's outputs, and the pixels and channels of one GEMM pass
_MAX_WIDTH = 2**16  # each tile of a row has an entry in a table, which this limits
_GAIN = 3  # dividing the factor 24 by 3 leaves 8, which is this shift
_STEPS = 14  # as many unrolled steps as keep the loops near 1 KiB
_STEP_BYTES = 2 * _TERMS * WORD  # two inputs of each term of both tiles
_ACCUMULATOR_BYTES = 2 * _TERMS * _LANES * WORD


@dataclass(frozen=True)
class _Transform(Template):
    path = "kernels/arm_dsp/winograd_input.S.j2"
    rows: int
    depth: int
    inside: range  # those of a tile's columns that are not padding
    zero_point: int


@dataclass(frozen=True)
class _Gemm(Template):
    path = "kernels/arm_dsp/winograd.S.j2"
    channels: int
    unrolling: Unrolling
    epilogue: DspEpilogue


@dataclass(frozen=True)
class _Rows(Template):
    path = "kernels/arm_dsp/winograd.c.j2"
    window: Window
    channels: int
    chunk_bytes: int
    transforms: tuple[tuple[Function, ...], ...]  # by tile, and by chunk of three taps
    gemm: Function


def candidates(layer: WeightedLayer) -> Iterator[KernelCandidate]:
    window, axis, channels = layer.window, layer.window.columns, layer.channels
    has_shape = axis.stride == axis.dilation == 1 and axis.taps >= _TAPS and _PIXELS <= axis.outputs <= _MAX_WIDTH
    in_reach = max((_TERMS - 1) * window.depth, _PIXELS * channels) <= MAX_OFFSET
    if not (has_shape and in_reach and window.depth % WORD == channels % _LANES == 0) or layer.budget.compact_code:
        return
    steps = window.rows.taps * -(-axis.taps // _TAPS) * window.depth // 2
    pair = channels // _LANES * _TERMS * (16.5 * steps + 22) + channels * 52 + 85 * steps + 200
    flash = channels * _TERMS * steps * WORD + 2000
    cycles = window.output_rows * -(-axis.outputs // _PIXELS) * pair
    yield KernelCandidate(cycles, flash, steps * _STEP_BYTES + _ACCUMULATOR_BYTES, partial(_build, layer, steps))


def _build(layer: WeightedLayer, steps: int) -> Kernel | None:
    window, acc, zero_point = layer.window, layer.acc, layer.zero_point
    axis, (channels, rows, _, depth) = window.columns, acc.filters.shape
    if (requantization := requantize.cheapest(acc, np.full(channels, _GAIN))) is None:
        return None

    @cache
    def transform(inside: range) -> Function:
        return Function.of("transform", _Transform(rows, depth, inside, zero_point))

    # The last eight outputs may overlap those before.
    tiles = [min(x, axis.outputs - _PIXELS) + tile for x in range(0, axis.outputs, _PIXELS) for tile in (0, _TILE)]
    firsts = [[axis.position(x, tap) for tap in range(0, axis.taps, _TAPS)] for x in tiles]
    transforms = tuple(tuple(transform(range(max(0, -x), min(_TERMS, axis.size - x))) for x in row) for row in firsts)
    gemm = Function.of("multiply", _Gemm(channels, Unrolling.of(steps, _STEPS), requantization.epilogue))
    entry = Function.of("winograd", _Rows(window, channels, rows * depth // 2 * _STEP_BYTES, transforms, gemm))
    stream, padding = _pack(acc.filters, requantization, steps), padding_row(window, zero_point)
    return windowed_kernel(entry, window, stream, padding, scratch_bytes=steps * _STEP_BYTES + _ACCUMULATOR_BYTES)


def _pack(filters: Array, requantization: DspRequantization, steps: int) -> Array:
    """The layout "dsp-winograd".

    For each four channels, the transformed weights go by term, chunk of three taps, row, pair of inputs in
    `widened_order`, and channel. A word holds the 16-bit weights of such a pair. Then each of the four channels has its
    start and its parameters for the epilogue.
    """
    channels, rows, taps, depth = filters.shape
    chunks = np.pad(filters, ((0, 0), (0, 0), (0, -taps % _TAPS), (0, 0)))[..., widened_order(depth)]
    chunks = chunks.reshape(channels, rows, -1, _TAPS, depth)
    weights = np.einsum("pt,crktd->cpkrd", _WEIGHTS, chunks).reshape(-1, _LANES, _TERMS * steps, 2)
    pairs = halves(weights[..., 0], weights[..., 1]).swapaxes(1, 2).reshape(len(weights), -1)
    endings = np.column_stack([requantization.starts, requantization.parameters]).reshape(len(weights), -1)
    return words([np.column_stack([pairs, endings])])
