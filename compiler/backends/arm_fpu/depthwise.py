"""Float depthwise convolutions: a run of outputs along the row is accumulated, one channel at a time."""

from dataclasses import dataclass, replace

import numpy as np

from microkiln.compiler.backends.arm_fpu.gemm import REACH, SAVED_WORDS
from microkiln.compiler.backends.shared.arm.reach import MAX_OFFSET
from microkiln.compiler.backends.shared.arm.runs import Run, can_run, in_runs
from microkiln.compiler.backends.shared.loops import even_share
from microkiln.compiler.backends.shared.windows import in_bytes, padding_row, windowed_kernel
from microkiln.compiler.backends.shared.words import WORD, bound_bits
from microkiln.compiler.interface.cost import budget_for
from microkiln.compiler.interface.kernel import Kernel
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.ops import DepthwiseConv2D
from microkiln.compiler.ops.window import Window
from microkiln.templates import Template

_REGISTERS = 30  # the FPU's, for accumulators, weights and inputs
_POINTERS = 9  # the core's registers that hold the inputs' addresses
_MAX_PRODUCTS = 100  # keeps the loop near 1 KiB


@dataclass(frozen=True)
class _Run(Template):
    path = "kernels/arm_fpu/depthwise_run.S.j2"
    run: Run
    window: Window  # with its depth in bytes
    bounds: tuple[int | None, ...]


def check(node: Node) -> bool | str:
    assert isinstance(node.op, DepthwiseConv2D)
    window = in_bytes(node.op.window(node.inputs), "float32")
    if not all(tensor.is_constant for tensor in node.inputs[1:]):
        return "its weights and bias are not constant"
    if node.output.shape[-1] != node.inputs[0].shape[-1]:
        return "it has a depth multiplier"
    return (can_run(window) and bool(_lengths(window))) or "its window is dilated, has gaps or is too large"


def lower(region: Region) -> Kernel:
    node, op = region.root, region.root.op
    assert isinstance(op, DepthwiseConv2D)
    window, filters = in_bytes(op.window(node.inputs), "float32"), op.filters(node.inputs[1])
    longest = min(max(_lengths(window)), 2 if budget_for(region.optimize).compact_code else _REGISTERS)
    length, bounds = even_share(window.columns.outputs, longest), bound_bits(op.activation)
    entry = in_runs(window, length, lambda stretch: _Run(Run(stretch.insides, window.columns.stride), window, bounds))
    stream = _pack(filters, node.inputs[2].values.ravel())
    kernel = windowed_kernel(entry, window, stream, padding_row(window, 0), pointers=window.rows.taps + SAVED_WORDS)
    return replace(kernel, constant_align=WORD)  # the padding is stored as bytes, and VLDR faults if it is misaligned


def _pack(filters: Array, biases: Array) -> Array:
    """The layout "fpu-depthwise". For each channel: its bias, then its weights row by row."""
    return np.column_stack([biases, filters.reshape(len(filters), -1)]).ravel().view(np.uint32)


def _lengths(window: Window) -> list[int]:
    """The lengths of run that there are registers for."""
    axis, columns_each = window.columns, REACH // window.depth + 1

    def fits(length: int) -> bool:
        span = (length - 1) * axis.stride + axis.taps
        has_registers = length + span + axis.taps <= _REGISTERS and span <= _POINTERS * columns_each
        is_short = length * window.rows.taps * axis.taps <= _MAX_PRODUCTS
        return has_registers and is_short and (length - 1) * window.depth <= MAX_OFFSET

    return list(filter(fits, range(1, min(axis.outputs, _REGISTERS) + 1)))
