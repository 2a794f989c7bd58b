"""Copies from or to a place that an index names."""

import math
from dataclasses import dataclass

import numpy as np

from microkiln.compiler.backends.portable.transfers import CopyNest, byte_strides, copy, unit_type
from microkiln.compiler.backends.shared.words import WORD
from microkiln.compiler.interface.kernel import Function, Kernel, RowWalk
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.ops.indexing import DynamicSlice, Gather, Indexed
from microkiln.templates import Template


@dataclass(frozen=True)
class _ReadIndex(Template):
    path = "kernels/c/read_index.c.j2"
    size: int
    unit: Function


@dataclass(frozen=True)
class _Coordinate:
    low: int
    high: int
    stride: int


@dataclass(frozen=True)
class _Gather(Template):
    path = "kernels/c/gather.c.j2"
    read_index: Function
    coordinates: tuple[_Coordinate, ...]
    can_fail: bool
    count: int  # how many indices each row has
    rows_per_batch: int  # how many rows share their indices; 0 if all do
    row_bytes: tuple[int, int]  # the input's and the output's
    within: CopyNest


@dataclass(frozen=True)
class _Update(Template):
    path = "kernels/c/update.c.j2"
    read_index: Function
    coordinates: tuple[_Coordinate, ...]
    whole: CopyNest
    part: CopyNest


def lower_indexed(region: Region) -> Kernel:
    op, (data, indices), output = region.root.op, region.root.inputs, region.output
    assert isinstance(op, Indexed)
    axis, batch = (op.axis, op.batch_dims) if isinstance(op, Gather) else (0, 0)
    rows, batches, bounds = math.prod(data.shape[:axis]), math.prod(data.shape[:batch]), op.bounds(region.root.inputs)
    strides = byte_strides(data)[axis:][: len(bounds)]
    count = indices.type.size // len(bounds) // batches
    row_bytes = data.type.nbytes // rows, output.type.nbytes // rows
    if isinstance(op, DynamicSlice):
        moving = [stride for stride, allowed in zip(strides, bounds, strict=True) if len(allowed) > 1]
        within = copy(op.size, strides, byte_strides(output), data.type.element_bytes, bases=moving)
    else:
        within = copy([], [], [], strides[-1])
    limits = np.iinfo(indices.type.dtype)
    can_fail = not indices.is_constant and any(limits.min not in each or limits.max not in each for each in bounds)
    coordinates = tuple(_Coordinate(each.start, each.stop - 1, n) for each, n in zip(bounds, strides, strict=True))
    shared = rows // batches if batches > 1 else 0
    template = _Gather(_reader(indices), coordinates, can_fail, count, shared, row_bytes, within)
    walks = RowWalk.in_step(data, rows), RowWalk.whole(indices, region.inputs.index(indices))
    return Kernel(Function.of(op.name.lower(), template), walks, rows, returns_status=can_fail)


def lower_update(region: Region) -> Kernel:
    data, update, begin = inputs = region.root.inputs
    strides = byte_strides(data)
    coordinates = tuple(_Coordinate(0, a - b, n) for a, b, n in zip(data.shape, update.shape, strides, strict=True))
    moving = [each.stride for each in coordinates if each.high]
    part = copy(update.shape, byte_strides(update), strides, data.type.element_bytes, bases=moving)
    template = _Update(_reader(begin), coordinates, copy([], [], [], data.type.nbytes), part)
    walks = tuple(RowWalk.whole(tensor, region.inputs.index(tensor)) for tensor in inputs)
    return Kernel(Function.of("update_slice", template), walks, rows=1)


def _reader(indices: Tensor) -> Function:
    size = indices.type.element_bytes
    return Function.of("read_index", _ReadIndex(size, unit_type(min(size, WORD), is_signed=size > 1)))
