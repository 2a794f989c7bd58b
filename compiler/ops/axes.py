"""Orders of axes. An order lists the old axis for each new one, as `np.transpose` takes it."""

import math
from collections.abc import Sequence

from microkiln.compiler.ir.tensor import Shape


def permuted(values: Sequence[int], order: Sequence[int]) -> Shape:
    return tuple(values[axis] for axis in order)


def inverse(order: Sequence[int]) -> Shape:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def is_reshape(shape: Shape, order: Shape) -> bool:
    """Whether only axes of size 1 move."""
    moved = [axis for axis in order if shape[axis] != 1]
    return moved == sorted(moved)


def order_after_reshape(shape: Shape, order: Shape, target: Shape) -> Shape | None:
    """The order in which the same bytes hold the reshaped tensor, if there is one."""
    runs: list[list[int]] = []  # sizes and strides, with neighbours joined
    for axis, size in enumerate(shape):
        stride = math.prod(permuted(shape, order[order.index(axis) + 1 :]))
        if runs and runs[-1][1] == size * stride:
            runs[-1] = [runs[-1][0] * size, stride]
        elif size > 1:
            runs.append([size, stride])
    strides = {}
    for axis, size in enumerate(target):
        if size > 1:
            left, stride = runs.pop(0)
            if left % size:
                return None
            strides[axis] = left // size * stride
            runs[:0] = [[left // size, stride]] * (left > size)
    outermost = iter(sorted(strides, key=lambda axis: -strides[axis]))
    return tuple(next(outermost) if axis in strides else axis for axis in range(len(target)))
