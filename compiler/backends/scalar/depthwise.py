"""Depthwise layers. Under a 3x3 window one channel slides along the row; other windows go through their taps."""

from dataclasses import dataclass

import numpy as np

from microkiln.compiler.backends.scalar.packing import HALF_WEIGHT, weight_words
from microkiln.compiler.backends.scalar.requantize import Levels, ScalarRequantization
from microkiln.compiler.backends.scalar.targets import CALL_BYTES, POINTER_BYTES, Assembly, Isa
from microkiln.compiler.backends.shared.accumulators import Accumulators
from microkiln.compiler.backends.shared.windows import padding_bytes
from microkiln.compiler.backends.shared.words import words
from microkiln.compiler.interface.cost import Budget
from microkiln.compiler.interface.kernel import Function, Kernel, RowWalk
from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.ops.window import Axis, Window
from microkiln.templates import Template


@dataclass(frozen=True)
class _SlideRow(Assembly):
    columns: Axis
    depth: int
    right_edge: bool  # whether the last window ends in the padding
    unrolls: bool
    levels: Levels
    exactly: Function


@dataclass(frozen=True)
class _Slide(Template):
    path = "kernels/scalar/depthwise_slide.c.j2"
    window: Window
    slide: Function


@dataclass(frozen=True)
class _Pixel(Assembly):
    taps: int
    depth: int
    unrolls: bool
    levels: Levels
    exactly: Function


@dataclass(frozen=True)
class _Taps(Template):
    path = "kernels/scalar/depthwise_taps.c.j2"
    window: Window
    pixel: Function


def lower(window: Window, acc: Accumulators, zero_point: int, isa: Isa, budget: Budget) -> Kernel:
    filters, columns, requantization = acc.filters[..., 0], window.columns, ScalarRequantization.of(acc)
    epilogue = requantization.levels, requantization.exactly()
    if _slides(window, filters, isa):
        right_edge = _overhang(columns) > 0
        row = _SlideRow(isa, "slide", columns, window.depth, right_edge, not budget.compact_code, *epilogue)
        entry = Function.of("depthwise", _Slide(window, row.function()))
        records = _pack_slide(filters, requantization, zero_point, isa)
        padding, pointers = window.rows.is_padded * columns.size * window.depth, 0
    else:
        pointers = filters[0].size
        pixel = _Pixel(isa, "taps", pointers, window.depth, not budget.compact_code, *epilogue)
        entry = Function.of("depthwise", _Taps(window, pixel.function()))
        records = _pack_taps(filters, requantization)
        padding = (window.rows.is_padded or columns.is_padded) * window.depth
    constants = {"stream": words([records])} | ({"padding": padding_bytes(padding, zero_point)} if padding else {})
    stack_bytes = CALL_BYTES + POINTER_BYTES * (window.rows.taps + pointers)
    return Kernel(entry, (RowWalk.under(window),), window.output_rows, constants, stack_bytes=stack_bytes)


def _overhang(axis: Axis) -> int:
    return axis.position(axis.outputs - 1, axis.taps - 1) - (axis.size - 1)


def _slides(window: Window, filters: Array, isa: Isa) -> bool:
    columns = window.columns
    if filters.shape[1:] != (3, 3) or columns.dilation > 1 or columns.stride > 2:
        return False
    fits = not isa.packs_rows or bool(np.abs(filters[:, :2]).sum(1).max() <= HALF_WEIGHT)
    return fits and max(columns.before, _overhang(columns)) <= 1


def _pack_taps(filters: Array, requantization: ScalarRequantization) -> Array:
    """The layout "scalar-depthwise-taps". For each channel: its start, its `weight_words` and its scale."""
    weights = weight_words(filters.reshape(len(filters), -1))
    return np.column_stack([requantization.starts, weights, requantization.scales])


def _pack_slide(filters: Array, requantization: ScalarRequantization, zero_point: int, isa: Isa) -> Array:
    """The layout "scalar-depthwise-slide".

    For each channel: its scale; its start; its start with a column of padding on the left; what a column of padding on
    the right adds; and its `weight_words`. With `isa.packs_rows` the weights are six words instead: each column's top
    weight * 65536 + middle weight, and then the bottom row.
    """
    starts, (left, _, right) = requantization.starts, zero_point * filters.sum(1).T
    if isa.packs_rows:
        weights = np.column_stack([(filters[:, 0] << 16) + filters[:, 1], filters[:, 2]])
    else:
        weights = weight_words(filters.reshape(len(filters), -1))
    return np.column_stack([requantization.scales, starts, starts + left, right, weights])
