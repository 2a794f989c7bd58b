"""Depthwise layers that accumulate a run of outputs along the row in registers, and skip the columns of padding."""

from collections.abc import Callable
from dataclasses import dataclass

from microkiln.compiler.backends.shared.windows import Stretch, stretches_of
from microkiln.compiler.interface.kernel import Function
from microkiln.compiler.ops.window import Window
from microkiln.templates import Template


@dataclass(frozen=True)
class Run:
    """Neighbouring outputs that are accumulated together. Columns count from the start of the first one's window."""

    insides: tuple[range, ...]  # for each output, its taps that are not padding
    stride: int

    @property
    def columns(self) -> list[int]:
        return sorted({x * self.stride + tap for x, inside in enumerate(self.insides) for tap in inside})


@dataclass(frozen=True)
class _Rows(Template):
    path = "kernels/arm_dsp/depthwise_run.c.j2"
    window: Window  # with its depth in bytes
    length: int
    stretches: tuple[tuple[Stretch, Function], ...]


def can_run(window: Window) -> bool:
    axis = window.columns
    touches = axis.taps_inside(0) and axis.taps_inside(axis.outputs - 1)
    return bool(touches) and axis.dilation == 1 and axis.stride <= axis.taps


def in_runs(window: Window, length: int, assembly: Callable[[Stretch], Template]) -> Function:
    """The entry of a kernel that has a function for each stretch of runs of `length`."""
    stretches = tuple((each, Function.of("run", assembly(each))) for each in stretches_of(window.columns, length))
    return Function.of("depthwise", _Rows(window, length, stretches))
