"""Softmax of int8 values. Scalar loads look the exponentials up, since a gather is no quicker."""

from dataclasses import dataclass

import numpy as np

from microkiln.compiler.backends.portable.maths import routine
from microkiln.compiler.interface.kernel import Function, Kernel, RowWalk, natural_rows
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.ops.softmax import Sharing, Softmax
from microkiln.templates import Template

_CLASSES = range(16, 4096)  # fewer do not repay the whole table, and more could overflow the total


@dataclass(frozen=True)
class _Total(Template):
    path = "kernels/helium/softmax_total.S.j2"
    depth: int
    sum_bits: int


@dataclass(frozen=True)
class _Shares(Template):
    path = "kernels/helium/softmax_shares.S.j2"
    depth: int
    zero_point: int


@dataclass(frozen=True)
class _Softmax(Template):
    path = "kernels/helium/softmax.c.j2"
    op: Softmax
    vectors: int
    depth: int
    data: Tensor
    output: Tensor
    sharing: Sharing
    total: Function
    high_multiply: Function
    reciprocal: Function
    shares: Function


def check(node: Node) -> bool | str:
    depth = node.output.shape[-1]
    return depth in _CLASSES or f"it has {depth} classes, not {_CLASSES[0]} to {_CLASSES[-1]}"


def lower(region: Region) -> Kernel:
    node = region.root
    assert isinstance(node.op, Softmax)
    (data,), rows, depth = node.inputs, natural_rows(node.output), node.output.shape[-1]
    sharing = node.op.sharing(node)
    total = Function.of("total", _Total(depth, sharing.sum_bits))
    shares = Function.of("shares", _Shares(depth, node.output.zero_point))
    vectors = data.type.size // (rows * depth)
    functions = total, routine("high_multiply"), routine("reciprocal"), shares
    template = _Softmax(node.op, vectors, depth, data, node.output, sharing, *functions)
    constants = {"exponentials": node.op.exponentials(node)[::-1].astype(np.int32)}
    return Kernel(Function.of("softmax", template), (RowWalk.in_step(data, rows),), rows, constants)
