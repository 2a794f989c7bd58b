"""Transposed convolutions. Each phase of the stride is an ordinary convolution with a few of the taps."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from microkiln.compiler.backends.arm_dsp.convolution import Ungrouped
from microkiln.compiler.backends.shared.accumulators import Accumulators
from microkiln.compiler.backends.shared.arm.im2col import too_wide_for_im2col
from microkiln.compiler.backends.shared.words import words
from microkiln.compiler.interface.cost import budget_for
from microkiln.compiler.interface.kernel import Function, Kernel, RowWalk
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.ops import TransposeConv2D
from microkiln.compiler.ops.window import Axis, Window
from microkiln.templates import Template

_MAX_PHASES = 16  # each has code of its own
_FRAME_BYTES = 64  # the stack frame of the function that calls the phases


@dataclass(frozen=True)
class _Phase:
    row: int
    rows: int  # how many output rows it computes in one batch
    output_at: int
    stream_at: int
    has_padding: bool
    has_scratch: bool
    convolve: Function


@dataclass(frozen=True)
class _Transposed(Template):
    path = "kernels/arm_dsp/transposed.c.j2"
    stride: int
    input_rows: int
    height: int
    row_bytes: int
    phases: tuple[_Phase, ...]


def check(node: Node) -> bool | str:
    assert isinstance(node.op, TransposeConv2D)
    if (count := node.op.stride[0] * node.op.stride[1]) > _MAX_PHASES:
        return f"its stride has {count} phases, more than {_MAX_PHASES}"
    return too_wide_for_im2col(node) or True


def lower(region: Region) -> Kernel:
    node = region.root
    assert isinstance(node.op, TransposeConv2D)
    data, (batches, height, width, _) = node.inputs[0], node.output.shape
    pixel_bytes = node.output.type.nbytes // (batches * height * width)
    phases, kernels, budget = [], list[Kernel](), budget_for(region.optimize)
    for row, column, window, filters in _phases(node):
        acc = Accumulators.of(node, filters)
        layer = Ungrouped(window, acc, data.type.dtype, data.zero_point, budget, spread=node.op.stride[1])
        kernel, stream_at = layer.lower(), sum(len(earlier.constants["stream"]) for earlier in kernels)
        needs = "padding" in kernel.constants, kernel.scratch_bytes > 0
        phases.append(_Phase(row, window.rows.outputs, column * pixel_bytes, stream_at, *needs, kernel.entry))
        kernels.append(kernel)
    template = _Transposed(node.op.stride[0], batches * data.shape[1], height, width * pixel_bytes, tuple(phases))
    constants = {role: values for kernel in kernels for role, values in kernel.constants.items()}
    return Kernel(
        Function.of("transposed", template),
        (RowWalk.whole(data),),
        batches * height,
        constants | {"stream": words(kernel.constants["stream"] for kernel in kernels)},
        max(kernel.scratch_bytes for kernel in kernels),
        max(kernel.stack_bytes for kernel in kernels) + _FRAME_BYTES,
    )


def _phases(node: Node) -> Iterator[tuple[int, int, Window, Array]]:
    """For each phase: its first output row and column, its window and its filters."""
    assert isinstance(node.op, TransposeConv2D)
    (data, weights, _), whole = node.inputs, node.op.window(node.inputs)
    # One more row and column, of zeros, for a phase that no tap reaches.
    filters = np.pad(node.op.filters(weights).astype(np.int64) - weights.zero_point, ((0, 0), (0, 1), (0, 1), (0, 0)))
    for row, (rows, row_taps) in enumerate(_axes(whole.rows, data.shape[1], node.op.stride[0])):
        for column, (columns, taps) in enumerate(_axes(whole.columns, data.shape[2], node.op.stride[1])):
            yield row, column, Window(whole.batches, rows, columns, whole.depth), filters[:, row_taps][:, :, taps]


def _axes(spread: Axis, size: int, stride: int) -> Iterator[tuple[Axis, list[int]]]:
    for phase in range(min(stride, spread.outputs)):
        taps = list(range((spread.before - phase) % stride, spread.taps, stride)) or [spread.taps]
        before, outputs = (spread.before - phase) // stride, len(range(phase, spread.outputs, stride))
        yield Axis(size, len(taps), before=before, after=outputs + len(taps) - 1 - before - size), taps
