"""Depthwise convolution, on an *octet* of eight channels and up to two pixels at a time.

Products are made in 16-bit lanes and accumulated as 32-bit words, each of which holds an even channel and an odd one
above it. A second accumulator takes the odd channel alone, and subtracting it leaves the even one.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from microkiln.compiler.backends.helium import convolution
from microkiln.compiler.backends.helium.addressing import PointerUse, PointerWalk, covering
from microkiln.compiler.backends.helium.requantize import (
    HEADROOM,
    OCTET,
    HeliumEpilogue,
    HeliumRequantization,
    unfitted_fractions,
)
from microkiln.compiler.backends.shared.accumulators import Accumulators
from microkiln.compiler.backends.shared.checks import quantized
from microkiln.compiler.backends.shared.windows import Stretch, padding_row, stretches_of, windowed_kernel
from microkiln.compiler.backends.shared.words import stream_of
from microkiln.compiler.interface.cost import Budget, budget_for
from microkiln.compiler.interface.kernel import Function, Kernel
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.ops.convolution import Weighted
from microkiln.compiler.ops.fixed_point import INT32_MAX
from microkiln.compiler.ops.window import Window
from microkiln.templates import Template

# Added to the two products of a pair of taps, so that the first is never negative and the second always.
_OFFSETS = 127 * 128, -128 * 128 - 1
_ROW_POINTERS = 5
_MAX_PAIRED_TAPS = 25  # with more, the code for two pixels would be well over 1 KiB
_MAX_TAPS = 128  # a loop's branch reaches 4 KiB
_MAX_UNROLLED_TAPS = 512  # the limit for all of a row's stretches together


@dataclass(frozen=True)
class _Read:
    row: int
    access: PointerUse | None  # None in the padding
    opens_row: bool = False


@dataclass(frozen=True)
class _Sweep:
    """How the code goes along a `Stretch` of the row."""

    groups: int
    pixels: int  # in each group
    origin: int  # where its first window begins, in bytes along the row
    starts: tuple[int, ...]  # where each row's pointer begins, relative to `origin`
    reads: tuple[tuple[tuple[_Read, ...], ...], ...]  # by pair of taps, pixel and tap
    stores: PointerWalk


@dataclass(frozen=True)
class _Row(Template):
    path = "kernels/helium/depthwise.S.j2"
    depth: int
    step: int  # from one window to the next, in bytes
    holds_rows: bool  # whether each row's pointer has a register
    zero_point: int
    sweeps: tuple[_Sweep, ...]
    epilogue: HeliumEpilogue
    offsets: tuple[int, int] = _OFFSETS


@dataclass(frozen=True)
class _Depthwise(Template):
    path = "kernels/helium/depthwise.c.j2"
    window: Window
    compute_row: Function


def types(node: Node) -> str | None:
    return quantized("int8")(node) or unfitted_fractions(node)


def check(node: Node) -> bool | str:
    assert isinstance(node.op, Weighted)
    window = node.op.window(node.inputs)
    if not _has_own_kernel(node, window):
        return convolution.check(node)
    taps = window.rows.taps * window.columns.taps
    if taps > _MAX_TAPS or taps * len(_stretches(window, Budget())) > _MAX_UNROLLED_TAPS:
        return f"its {window.rows.taps}x{window.columns.taps} window would take too much code"
    return Accumulators.of(node).magnitudes.max() <= INT32_MAX - HEADROOM or "its sums could overflow"


def lower(region: Region) -> Kernel:
    node = region.root
    assert isinstance(node.op, Weighted)
    window, zero_point = node.op.window(node.inputs), node.inputs[0].zero_point
    if not _has_own_kernel(node, window):
        return convolution.lower(region)
    acc = Accumulators.of(node)
    requantization, holds_rows = HeliumRequantization.of(acc), window.rows.taps <= _ROW_POINTERS
    sweeps = tuple(_sweep(window, stretch, holds_rows) for stretch in _stretches(window, budget_for(region.optimize)))
    step = window.columns.stride * window.depth
    row = _Row(window.depth, step, holds_rows, zero_point, sweeps, requantization.epilogue)
    entry = Function.of("depthwise", _Depthwise(window, Function.of("depthwise_row", row)))
    return windowed_kernel(entry, window, stream_of(_pack(acc, requantization)), padding_row(window, zero_point))


def _has_own_kernel(node: Node, window: Window) -> bool:
    return node.output.shape[-1] == window.depth >= OCTET


def _stretches(window: Window, budget: Budget) -> list[Stretch]:
    is_paired = window.rows.taps * window.columns.taps <= _MAX_PAIRED_TAPS and not budget.compact_code
    return stretches_of(window.columns, 2 if is_paired else 1)


def _sweep(window: Window, stretch: Stretch, holds_rows: bool) -> _Sweep:
    columns, depth, pixels = window.columns, window.depth, len(stretch.insides)
    taps = list(np.ndindex(window.rows.taps, columns.taps))
    pairs = [taps[first : first + 2] for first in range(0, len(taps), 2)]
    order = [(row, pixel, column) for pair in pairs for pixel in range(pixels) for row, column in pair]
    # The inner loop is over octets, or over groups if there is only one octet. Where the channels do not fill whole
    # octets the first step is shorter, so the assembly adds the steps itself.
    advance = pixels * columns.stride * depth if depth == OCTET else 0 if depth % OCTET else OCTET
    reads, starts = {}, []
    for row in range(window.rows.taps):
        seen = [(pixel, column) for at, pixel, column in order if at == row and column in stretch.insides[pixel]]
        positions = [(pixel * columns.stride + column * columns.dilation) * depth for pixel, column in seen]
        walk = PointerWalk.over(positions, advance if holds_rows else None)
        starts.append(walk.start)
        for index, (place, access) in enumerate(zip(seen, walk.accesses, strict=True)):
            reads[row, *place] = _Read(row, access, index == 0)

    def reads_of(pair: list[tuple[int, ...]], pixel: int) -> tuple[_Read, ...]:
        return tuple(reads.get((row, pixel, column), _Read(row, None)) for row, column in pair)

    by_pair = tuple(tuple(reads_of(pair, pixel) for pixel in range(pixels)) for pair in pairs)
    stores = PointerWalk.over(range(0, pixels * depth, depth), pixels * depth if depth == OCTET else advance)
    return _Sweep(stretch.count, pixels, columns.position(stretch.first, 0) * depth, tuple(starts), by_pair, stores)


def _pack(acc: Accumulators, requantization: HeliumRequantization) -> Iterator[Array]:
    """The layout "helium-depthwise".

    For each octet, of which the first two may overlap:
    - the int32 starts of the odd channels' accumulators, then those of the whole words';
    - for each tap, eight int8 weights;
    - the epilogue's `scaling` for the even channels, and then for the odd ones;
    - its `finishing` for all eight.
    """
    weights = acc.filters.reshape(len(acc.filters), -1).astype(np.int8)
    pairs, single = divmod(weights.shape[1], 2)
    starts = requantization.starts.astype(np.int64) - pairs * sum(_OFFSETS) - single * _OFFSETS[0]
    for first in covering(len(weights), OCTET):
        lanes = first + np.arange(OCTET)
        even, odd = lanes[0::2], lanes[1::2]
        high = starts[odd] - pairs  # a negative lower half, read as unsigned, adds 1 to the upper
        yield from (high.astype("<i4"), (starts[even] + (high << 16)).astype("<i4"), weights[lanes].T)
        yield from (values[half] for half in (even, odd) for values in requantization.scaling)
        yield from (values[lanes] for values in requantization.finishing)
