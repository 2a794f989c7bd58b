"""Depthwise 3x3, one channel at a time along the row, with its weights in registers and each input loaded once."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from microkiln.compiler.backends.arm_dsp import requantize
from microkiln.compiler.backends.arm_dsp.channelwise import Channelwise
from microkiln.compiler.backends.arm_dsp.choices import Candidate
from microkiln.compiler.backends.arm_dsp.packing import halves
from microkiln.compiler.backends.arm_dsp.requantize import DspEpilogue
from microkiln.compiler.backends.shared.arm.reach import MAX_OFFSET
from microkiln.compiler.backends.shared.windows import padding_row, windowed_kernel
from microkiln.compiler.backends.shared.words import words
from microkiln.compiler.interface.kernel import Function, Kernel
from microkiln.compiler.ops.window import Axis, Window
from microkiln.templates import Template

_COLUMNS = {1: 20, 2: 28}  # of code by stride, which keep the loop near 1 KiB
_FLASH_COLUMNS = 14


@dataclass(frozen=True)
class _Sweep:
    """The input columns of a row, padding included: `body` of them from `start` on are a loop."""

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
    form: DspEpilogue


@dataclass(frozen=True)
class _SlideRows(Template):
    path = "kernels/arm_dsp/depthwise_slide.c.j2"
    window: Window
    slide: Function


def choices(layer: Channelwise) -> Iterator[Candidate]:
    window, axis = layer.window, layer.window.columns
    if layer.sums.filters.shape != (window.depth, 3, 3, 1) or axis.dilation > 1 or axis.stride > 2:
        return
    if sweep := _sweep(axis, window.depth, _FLASH_COLUMNS if layer.budget.compact_code else _COLUMNS[axis.stride]):
        each = 12 + 5 * axis.stride + (22 + 7 * sweep.repeats + 2 * (axis.before + axis.after)) / axis.outputs
        flash = 28 * window.depth + sweep.unrolled * (16 + 44 // axis.stride)
        yield Candidate(each * layer.pixels * layer.channels, flash, 0, partial(_build, layer, sweep))


def _build(layer: Channelwise, sweep: _Sweep) -> Kernel | None:
    window, (gains, shift) = layer.window, layer.fitting_gains()
    weights = layer.sums.filters[..., 0] << gains[:, None, None]
    # The ninth weight shares a register with the accumulator's start.
    plan = requantize.fitted(layer.sums, gains, shift, start_low_halves=weights[:, 2, 2])
    if plan is None:
        return None
    columns, bottom = halves(weights[:, 0], weights[:, 1]), halves(weights[:, 2, 0], weights[:, 2, 1])
    stream = words([np.column_stack([plan.parameters, columns, bottom, plan.starts])])
    slide = Function.of("slide", _Slide(window.columns, window.depth, sweep, layer.zero_point, plan.form))
    entry = Function.of("depthwise", _SlideRows(window, slide))
    return windowed_kernel(entry, window, stream, padding_row(window, layer.zero_point))


def _sweep(axis: Axis, depth: int, budget: int) -> _Sweep | None:
    columns = (axis.outputs - 1) * axis.stride + 3
    # A loop's columns are all inside, feed all their outputs, and bring the three accumulators full circle.
    start, end = max(2, axis.before), min(columns - 2, axis.before + axis.size)
    bodies = range(3 * axis.stride, min(end - start, budget) + 1, 3 * axis.stride)
    sweeps = [_Sweep(columns), *(_Sweep(columns, start, body, (end - start) // body) for body in bodies)]
    fitting = [s for s in sweeps if s.unrolled <= budget and (s.unrolled - 1) * depth <= MAX_OFFSET]
    return min(fitting, key=lambda sweep: sweep.repeats, default=None)
