"""Reductions along any axes, and CUMSUM."""

import math
from collections.abc import Container
from dataclasses import dataclass

from microkiln.compiler.backends.portable.maths import scale, scale_of
from microkiln.compiler.backends.shared.broadcasts import row_axes
from microkiln.compiler.backends.shared.loops import Loop, nest, strides_of
from microkiln.compiler.interface.kernel import Function, Kernel, RowWalk
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.ops.quantized import OutputStage, is_quantized
from microkiln.compiler.ops.reductions import ReduceProd, Reduction, Sum, ends
from microkiln.compiler.ops.sums import TERM_BITS, Cumsum, first_term, sum_stage
from microkiln.templates import Template


@dataclass(frozen=True)
class _Reduction(Template):
    path = "kernels/c/reduction.c.j2"
    name: str
    data: Tensor
    output: Tensor
    rows: int
    kept: tuple[Loop, ...]
    reduced: tuple[Loop, ...]
    count: int
    ends: tuple[float, float]
    stage: OutputStage | None
    scale: Function


@dataclass(frozen=True)
class _Cumsum(Template):
    path = "kernels/c/cumsum.c.j2"
    op: Cumsum
    data: Tensor
    length: int
    kept: tuple[Loop, ...]
    along: Loop
    first_term: int
    bits: int
    stage: OutputStage | None
    scale: Function


def lower(region: Region) -> Kernel:
    node, op, output = region.root, region.root.op, region.output
    assert isinstance(op, Reduction)
    (data,) = node.inputs
    rows, kept, reduced = _loops(data, op.axes)
    stage = op.output_stage(node) if isinstance(op, Sum | ReduceProd) and is_quantized(data) else None
    template = _Reduction(
        op.name, data, output, rows, kept, reduced, op.count(data), ends(data.type.dtype), stage, scale_of(stage)
    )
    return Kernel(Function.of(op.name.lower(), template), (RowWalk.in_step(data, rows),), rows)


def lower_cumsum(region: Region) -> Kernel:
    node, op = region.root, region.root.op
    assert isinstance(op, Cumsum)
    (data,) = node.inputs
    rows, kept, along = _loops(data, [op.axis])
    first, stage = (first_term(node), sum_stage(node)) if is_quantized(data) else (0, None)
    template = _Cumsum(
        op, data, data.type.size // rows, kept, along[0] if along else Loop(1, (0,)), first, TERM_BITS, stage, scale()
    )
    return Kernel(Function.of("cumsum", template), (RowWalk.in_step(data, rows),), rows, in_place=True)


def _loops(data: Tensor, axes: Container[int]) -> tuple[int, tuple[Loop, ...], tuple[Loop, ...]]:
    """The number of rows that are independent of each other, and a row's loops over the other axes and over `axes`."""
    outer = next((axis for axis in range(row_axes(data)) if axis in axes and data.shape[axis] > 1), row_axes(data))
    within, strides = range(outer, len(data.shape)), strides_of(data.shape)
    kept, reduced = (
        nest([data.shape[axis] for axis in chosen], [strides[axis] for axis in chosen])
        for chosen in ([axis for axis in within if axis not in axes], [axis for axis in within if axis in axes])
    )
    return math.prod(data.shape[:outer]), kept, reduced
