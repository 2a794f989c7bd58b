"""Slices, pads, concatenations and rearrangements as strided copies."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from microkiln.compiler.backends.portable.transfers import CopyNest, byte_strides, copy, fills
from microkiln.compiler.backends.shared.broadcasts import row_axes
from microkiln.compiler.backends.shared.loops import Loop, nest
from microkiln.compiler.interface.kernel import Function, Kernel, RowWalk, natural_rows
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.ops import Pad
from microkiln.compiler.ops.movement import Box, Movement
from microkiln.compiler.ops.rearrange import Rearrangement
from microkiln.compiler.ops.window import Axis
from microkiln.templates import Template


@dataclass(frozen=True)
class _Part:
    """What one input gives to an output row, and what is filled in the rows that it does not reach."""

    walk: RowWalk
    inside: tuple[CopyNest, ...]
    outside: tuple[CopyNest, ...] = ()


@dataclass(frozen=True)
class _Copy(Template):
    path = "kernels/c/copy.c.j2"
    row_bytes: int
    parts: tuple[_Part, ...]


@dataclass(frozen=True)
class _Rearrange(Template):
    path = "kernels/c/rearrange.c.j2"
    row_bytes: int
    outer: tuple[Loop, ...]  # the loops over the rows, with strides in the input and in rows
    within: CopyNest


def lower_boxes(region: Region) -> Kernel:
    node, op, output = region.root, region.root.op, region.output
    assert isinstance(op, Movement)
    boxes = list(zip(node.inputs, op.boxes(node.inputs), strict=True))
    by_rows = len(output.shape) == 4 and all(_keeps_rows_in_order(tensor, box, output) for tensor, box in boxes)
    rows, inner = (natural_rows(output), row_axes(output)) if by_rows else (1, 0)
    row_bytes, parts = output.type.nbytes // rows, []
    base = row_bytes if rows > 1 else 0
    for tensor, box in boxes:
        position = region.inputs.index(tensor)
        walk = _row_walk(tensor, box, output, position) if by_rows else RowWalk.whole(tensor, position)
        inside, outside = [_box_copy(tensor, box, output, inner, (base, walk.row_bytes * (walk.rows > 1)))], []
        if isinstance(op, Pad):
            value = np.array(op.value, output.type.dtype).tobytes()
            inside += _borders(op, tensor, output, inner, value, base)
            outside = fills([row_bytes // len(value)], [len(value)], value, 0, base) if walk.axis.is_padded else []
        parts.append(_Part(walk, tuple(inside), tuple(outside)))
    entry = Function.of(op.name.lower(), _Copy(row_bytes, tuple(parts)))
    return Kernel(entry, tuple(part.walk for part in parts), rows)


def lower_copy(region: Region) -> Kernel:
    (data,) = region.inputs
    part = _Part(RowWalk.whole(data), (copy([], [], [], data.type.nbytes),))
    return Kernel(Function.of("copy", _Copy(data.type.nbytes, (part,))), (part.walk,), rows=1)


def _keeps_rows_in_order(tensor: Tensor, box: Box, output: Tensor) -> bool:
    return box.source[0] == range(tensor.shape[0]) == range(output.shape[0]) and box.source[1].step > 0


def _row_walk(tensor: Tensor, box: Box, output: Tensor, position: int) -> RowWalk:
    """A window of one row. Rows that are cut off count as negative padding."""
    (batches, height, *_), taken = tensor.shape, box.source[1]
    before = box.target[1] - taken.start
    after = (output.shape[1] - 1) * taken.step + 1 - before - height
    axis = Axis(height, stride=taken.step, before=before, after=after)
    return RowWalk(position, tensor.type.nbytes // (batches * height), axis, batches)


def _box_copy(tensor: Tensor, box: Box, output: Tensor, inner: int, bases: tuple[int, int]) -> CopyNest:
    """Copies the box along the axes from `inner` on."""
    taken, source, target = box.source[inner:], byte_strides(tensor)[inner:], byte_strides(output)[inner:]
    starts = int(np.dot(source, [indices.start for indices in taken])), int(np.dot(target, box.target[inner:]))
    steps = [stride * indices.step for stride, indices in zip(source, taken, strict=True)]
    return copy(list(map(len, taken)), steps, target, tensor.type.element_bytes, starts, bases)


def _borders(op: Pad, data: Tensor, output: Tensor, inner: int, value: bytes, base: int) -> Iterator[CopyNest]:
    strides = byte_strides(output)
    for axis in range(inner, len(data.shape)):
        corner = int(np.dot(op.before[inner:axis], strides[inner:axis]))
        for at, count in ((0, op.before[axis]), (op.before[axis] + data.shape[axis], op.after[axis])):
            if count:
                counts = *data.shape[inner:axis], count, *output.shape[axis + 1 :]
                yield from fills(counts, strides[inner:], value, corner + at * strides[axis], base)


def lower_rearrangement(region: Region) -> Kernel:
    op, (data,), output = region.root.op, region.inputs, region.output
    assert isinstance(op, Rearrangement)
    reading, size = op.reading(data.shape), data.type.element_bytes
    counts, steps = reading.counts, [size * stride for stride in reading.strides]
    inner = next((n for n in range(len(counts) + 1) if math.prod(counts[:n]) == natural_rows(output)), 0)
    rows, written = math.prod(counts[:inner]), [size * math.prod(counts[n + 1 :]) for n in range(len(counts))]
    row_bytes = output.type.nbytes // rows
    outer = nest(counts[:inner], steps[:inner], [stride // row_bytes for stride in written[:inner]])
    bases = [n for loop in outer for n in (loop.strides[0], row_bytes)]
    within = copy(counts[inner:], steps[inner:], written[inner:], size, bases=bases)
    if [loop.count * loop.strides[0] for loop in outer] == [data.type.nbytes]:
        walk = RowWalk.in_step(data, rows)
        return Kernel(Function.of(op.name.lower(), _Copy(row_bytes, (_Part(walk, (within,)),))), (walk,), rows)
    return Kernel(Function.of(op.name.lower(), _Rearrange(row_bytes, outer, within)), (RowWalk.whole(data),), rows)
