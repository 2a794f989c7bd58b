"""Softmax of int8 values. Scalar loads look the exponentials up, since a gather is no quicker."""

from dataclasses import dataclass

import numpy as np

from microkiln.compiler.backends.portable.maths import routine
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.kernel import Function, Kernel, RowWalk, natural_rows
from microkiln.compiler.ops.softmax import Softmax
from microkiln.compiler.region import Region
from microkiln.templates import Template

_CLASSES = range(16, 4096)  # fewer do not repay the whole table, and more could overflow the total


@dataclass(frozen=True)
class _Total(Template):
    path = "kernels/helium/softmax_total.S.j2"
    depth: int


@dataclass(frozen=True)
class _Shares(Template):
    path = "kernels/helium/softmax_shares.S.j2"
    depth: int


@dataclass(frozen=True)
class _Softmax(Template):
    path = "kernels/helium/softmax.c.j2"
    op: Softmax
    vectors: int
    depth: int
    data: Tensor
    output: Tensor
    total: Function
    reciprocal: Function
    shares: Function


def check(node: Node) -> bool | str:
    depth = node.output.shape[-1]
    return depth in _CLASSES or f"it has {depth} classes, not {_CLASSES[0]} to {_CLASSES[-1]}"


def lower(region: Region) -> Kernel:
    node = region.root
    assert isinstance(node.op, Softmax)
    (data,), rows, depth = node.inputs, natural_rows(node.output), node.output.shape[-1]
    total, shares = Function.of("total", _Total(depth)), Function.of("shares", _Shares(depth))
    vectors = data.type.size // (rows * depth)
    template = _Softmax(node.op, vectors, depth, data, node.output, total, routine("reciprocal"), shares)
    constants = {"exponentials": node.op.exponentials(node)[::-1].astype(np.int32)}
    return Kernel(Function.of("softmax", template), (RowWalk.in_step(data, rows),), rows, constants)
