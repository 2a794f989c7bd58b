"""Where a sliding window lies wholly inside its input, and what a kernel reads where it does not.

A row may be millions of pixels wide, so nothing here visits each of them.
"""

import math
from dataclasses import dataclass, replace
from itertools import groupby, pairwise

import numpy as np

from microkiln.compiler.backends.shared.words import WORD
from microkiln.compiler.interface.kernel import Function, Kernel, RowWalk
from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.ops.window import Axis, Window


@dataclass(frozen=True)
class Stretch:
    """`count` neighbouring groups of outputs, from output `first` on, that have the same taps in the padding."""

    first: int
    count: int
    insides: tuple[range, ...]  # for each output of a group, its taps that are not padding


def stretches_of(axis: Axis, length: int) -> list[Stretch]:
    """The whole axis, in groups of `length` outputs. The last group may have fewer."""

    def insides(group: int) -> tuple[range, ...]:
        return tuple(map(axis.taps_inside, range(axis.outputs)[group * length :][:length]))

    # A group can differ from the one before only where a tap enters the input or leaves it.
    edges = (_first_output(axis, tap, position) for tap in range(axis.taps) for position in (0, axis.size))
    cuts = {group for x in (0, *edges, axis.outputs) for group in (x // length, math.ceil(x / length))}
    stretches = []
    for inside, alike in groupby(pairwise(sorted(cuts)), lambda span: insides(span[0])):
        starts, ends = zip(*alike, strict=True)
        stretches.append(Stretch(starts[0] * length, ends[-1] - starts[0], inside))
    return stretches


def inner_outputs(axis: Axis, extent: int | None = None) -> range:
    """The outputs whose windows lie wholly inside the input. A kernel that reads further gives its own `extent`."""
    last_start = axis.size - (extent or axis.extent)
    return range(_first_output(axis, 0, 0), _first_output(axis, 0, last_start + 1)) or range(0)


def _first_output(axis: Axis, tap: int, position: int) -> int:
    """The first output at which the tap is at that position or beyond, or else the number of outputs."""
    return min(max(0, math.ceil((position - axis.position(0, tap)) / axis.stride)), axis.outputs)


def is_contiguous(window: Window) -> bool:
    """Whether the values under each window are contiguous in the input, so that a GEMM needs no im2col."""
    rows, columns = window.rows, window.columns
    return rows.taps == 1 and columns.extent == columns.taps and not (rows.is_padded or columns.is_padded)


def joins_rows(window: Window) -> bool:
    """Whether the step from a row's last window to the next row's first is like any other."""
    columns = window.columns
    is_plain = window.rows == Axis(window.rows.size) and columns.before == 0
    return is_plain and columns.outputs * columns.stride == columns.size


def in_bytes(window: Window, dtype: str) -> Window:
    """The same window, with its depth counted in bytes."""
    return replace(window, depth=window.depth * np.dtype(dtype).itemsize)


def padding_row(window: Window, zero_point: int) -> Array:
    """What a kernel reads in place of a row outside the input. It is constant, so it costs no RAM."""
    return padding_bytes(window.columns.size * window.depth if window.rows.is_padded else 0, zero_point)


def padding_bytes(count: int, zero_point: int) -> Array:
    return np.full(count, zero_point % 256, np.uint8).view(np.int8)


def windowed_kernel(
    entry: Function, window: Window, stream: Array, padding: Array, *, scratch_bytes: int = 0, pointers: int = 0
) -> Kernel:
    """A kernel that reads its input under `window`, whose depth is in bytes.

    The entry has a pointer on its stack for each of the window's rows, and `pointers` more.
    """
    constants = {"stream": stream} | ({"padding": padding} if padding.size else {})
    stack_bytes = WORD * (window.rows.taps + pointers)
    return Kernel(entry, (RowWalk.under(window),), window.output_rows, constants, scratch_bytes, stack_bytes)
