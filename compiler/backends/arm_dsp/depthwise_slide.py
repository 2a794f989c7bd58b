"""Depthwise 3x3, one channel at a time along the row, with its weights in registers and each input loaded once."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from microkiln.compiler.backends.arm_dsp import requantize
from microkiln.compiler.backends.arm_dsp.candidates import KernelCandidate
from microkiln.compiler.backends.arm_dsp.channelwise import Channelwise
from microkiln.compiler.backends.arm_dsp.packing import halves
from microkiln.compiler.backends.arm_dsp.requantize import DspEpilogue, DspRequantization
from microkiln.compiler.backends.shared.arm.reach import MAX_OFFSET
from microkiln.compiler.backends.shared.windows import padding_row, windowed_kernel
from microkiln.compiler.backends.shared.words import words
from microkiln.compiler.interface.kernel import Function, Kernel
from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.ops.window import Axis, Window
from microkiln.templates import Template

_UNROLLED_COLUMNS = {1: 20, 2: 28}  # for each stride, as many as keep the loop near 1 KiB
_COMPACT_COLUMNS = 14


@dataclass(frozen=True)
class _Sweep:
    """How the code covers the input columns of a row, padding included. From `start`, a loop takes `body` at a time."""

    columns: int
    start: int = 0
    body: int = 0
    repeats: int = 0

    @property
    def unrolled(self) -> int:
        return self.columns - self.body * (self.repeats - 1)


@dataclass(frozen=True)
class _Slide(Template):
    path = "kernels/arm_dsp/depthwise_slide.S.j2"
    axis: Axis
    depth: int
    sweep: _Sweep
    zero_point: int
    epilogue: DspEpilogue


@dataclass(frozen=True)
class _SlideRows(Template):
    path = "kernels/arm_dsp/depthwise_slide.c.j2"
    window: Window
    slide: Function


def candidates(layer: Channelwise) -> Iterator[KernelCandidate]:
    window, axis = layer.window, layer.window.columns
    if layer.acc.filters.shape != (window.depth, 3, 3, 1) or axis.dilation > 1 or axis.stride > 2:
        return
    most = _COMPACT_COLUMNS if layer.budget.compact_code else _UNROLLED_COLUMNS[axis.stride]
    if sweep := _sweep(axis, window.depth, most):
        each = 12 + 5 * axis.stride + (22 + 7 * sweep.repeats + 2 * (axis.before + axis.after)) / axis.outputs
        flash = 28 * window.depth + sweep.unrolled * (16 + 44 // axis.stride)
        yield KernelCandidate(each * layer.pixels * layer.channels, flash, 0, partial(_build, layer, sweep))


def _build(layer: Channelwise, sweep: _Sweep) -> Kernel | None:
    window, (gains, shift) = layer.window, layer.fitting_gains()
    weights = layer.acc.filters[..., 0] << gains[:, None, None]
    # The ninth weight shares a register with the accumulator's start.
    requantization = requantize.fitted(layer.acc, gains, shift, start_low_halves=weights[:, 2, 2])
    if requantization is None:
        return None
    slide = Function.of("slide", _Slide(window.columns, window.depth, sweep, layer.zero_point, requantization.epilogue))
    entry = Function.of("depthwise", _SlideRows(window, slide))
    return windowed_kernel(entry, window, _pack(weights, requantization), padding_row(window, layer.zero_point))


def _pack(weights: Array, requantization: DspRequantization) -> Array:
    """The layout "dsp-depthwise-slide", whose weights have 16 bits.

    Each channel has seven words: the epilogue's two parameters; the upper two weights of each of the three columns; the
    first two weights of the bottom row; and the start, whose low half is also the last weight.
    """
    columns, bottom = halves(weights[:, 0], weights[:, 1]), halves(weights[:, 2, 0], weights[:, 2, 1])
    return words([np.column_stack([requantization.parameters, columns, bottom, requantization.starts])])


def _sweep(axis: Axis, depth: int, most: int) -> _Sweep | None:
    columns = (axis.outputs - 1) * axis.stride + 3
    # The loop may cover only columns that are not padding and feed all their outputs. The three accumulators take
    # turns, so its body is a multiple of three outputs.
    start, end = max(2, axis.before), min(columns - 2, axis.before + axis.size)
    bodies = range(3 * axis.stride, min(end - start, most) + 1, 3 * axis.stride)
    sweeps = [_Sweep(columns), *(_Sweep(columns, start, body, (end - start) // body) for body in bodies)]
    fitting = [s for s in sweeps if s.unrolled <= most and (s.unrolled - 1) * depth <= MAX_OFFSET]
    return min(fitting, key=lambda sweep: sweep.repeats, default=None)
