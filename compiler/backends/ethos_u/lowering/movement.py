"""Operators that move values: copies between views, where the values cannot stay or be written in their place."""

import math
from dataclasses import replace

import numpy as np

from microkiln.boards.ethos_u.geometry import Shape
from microkiln.compiler.backends.ethos_u.lowering.builder import MAX_MADE_UP, TaskBuilder, constant, natural_shape
from microkiln.compiler.backends.ethos_u.tasks import View
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.ops import Pad
from microkiln.compiler.ops.checks import require
from microkiln.compiler.ops.movement import Box, Movement


def reshape(builder: TaskBuilder, node: Node) -> None:
    builder.buffers[node.output] = builder.view(node.inputs[0], centred=False).buffer


def boxes(builder: TaskBuilder, node: Node) -> None:
    op = node.op
    assert isinstance(op, Movement)
    for tensor, box in zip(node.inputs, op.boxes(node.inputs), strict=True):
        source, target = _views(builder, tensor, node.output, box)
        writer = builder.last_writer(tensor) if source.is_whole and node.inputs.count(tensor) == 1 else None
        if writer is None:
            builder.copy(source, target)
        else:
            task = builder.tasks[writer]
            builder.tasks[writer] = replace(task, ofm=replace(target, zero_point=task.ofm.zero_point))


def pad(builder: TaskBuilder, node: Node) -> None:
    op, (data,), result = node.op, node.inputs, node.output
    assert isinstance(op, Pad)
    added = result.type.size - data.type.size
    require(added <= MAX_MADE_UP, f"its borders would take {added:,} constants")
    boxes(builder, node)
    for axis, size in enumerate(data.shape):
        for start, count in ((0, op.before[axis]), (op.before[axis] + size, op.after[axis])):
            if count:
                shape = *data.shape[:axis], count, *result.shape[axis + 1 :]
                border = Tensor.constant("border", np.full(shape, op.value, data.type.dtype))
                corner = *op.before[:axis], start, *(0 for _ in result.shape[axis + 1 :])
                _, target = _views(builder, border, result, Box.whole(border, corner))
                builder.copy(constant(border.values, target.shape), target)


def _views(builder: TaskBuilder, source: Tensor, target: Tensor, box: Box) -> tuple[View, View]:
    steps = [taken.step if len(taken) > 1 else 1 for taken in box.source]
    require(min(steps, default=1) > 0, f"its stride {min(steps, default=1)} is negative")
    sizes = [len(taken) for taken in box.source]
    reading, writing = _strides(source), _strides(target)
    offsets = int(np.dot([taken.start for taken in box.source], reading)), int(np.dot(box.target, writing))
    # Each axis as its size, and its strides in the source and in the target. Channels have to be neighbours.
    axes = [(size, a * step, b) for size, step, a, b in zip(sizes, steps, reading, writing, strict=True)]
    if not axes or axes[-1][1:] != (1, 1):
        axes.append((1, 1, 1))
    while len(axes) > 3:
        axes = _joined(axes)
    (height, *y), (width, *x), (depth, _, _) = [(1, 0, 0)] * (3 - len(axes)) + axes
    shape = Shape(height, width, depth)

    def view(tensor: Tensor, side: int) -> View:
        stride_x = x[side] if width > 1 else depth
        strides = y[side] if height > 1 else width * stride_x, stride_x
        buffer = builder.view(tensor, natural_shape(tensor.shape), centred=False).buffer
        return View(buffer, shape, 0, offsets[side], None if strides == (width * depth, depth) else strides)

    return view(source, 0), view(target, 1)


def _joined(axes: list[tuple[int, int, int]]) -> list[tuple[int, int, int]]:
    """The same copy with one axis fewer."""
    for index, (size, *_) in enumerate(axes[:-1]):
        if size == 1:
            return axes[:index] + axes[index + 1 :]
    fitting = [at for at, (size, a, b) in enumerate(axes[1:]) if axes[at][1:] == (size * a, size * b)]
    require(fitting, f"it moves a box of {len(axes)} dimensions, above 3")
    at = fitting[0]
    return [*axes[:at], (axes[at][0] * axes[at + 1][0], *axes[at + 1][1:]), *axes[at + 2 :]]


def _strides(tensor: Tensor) -> list[int]:
    return [math.prod(tensor.shape[axis + 1 :]) for axis in range(len(tensor.shape))]
