"""The call of a custom operator that the user supplies."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from microkiln.compiler.backends.portable.whole import TypedPointers, Whole
from microkiln.compiler.interface.kernel import Kernel
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ops.custom import TYPES, Custom
from microkiln.templates import Template

_TENSOR_BYTES = 64  # the stack that passing a tensor takes: its rows, its pointer and its entry in the list


@dataclass(frozen=True)
class _Call(Whole):
    path = "kernels/c/custom/call.c.j2"
    op: Custom


@dataclass(frozen=True)
class _Prototype(Template):
    path = "kernels/c/custom/prototype.h.j2"
    op: Custom
    types: tuple[str, ...] = TYPES


def lower(region: Region) -> Kernel:
    node, op = region.root, region.root.op
    assert isinstance(op, Custom)
    positions = [index for index in range(len(node.inputs) + len(op.absent)) if index not in op.absent]
    operands = TypedPointers(
        {f"input{index}": tensor for index, tensor in zip(positions, node.inputs, strict=True)},
        {f"output{index}": tensor for index, tensor in enumerate(node.outputs)},
        {"options": np.frombuffer(bytes.fromhex(op.options), np.uint8)} if op.options else {},
    )
    stack_bytes = _TENSOR_BYTES * (len(node.inputs) + len(op.absent) + len(node.outputs))
    return dataclasses.replace(
        _Call(operands, op).kernel("custom", region, stack_bytes),
        returns_status=True,
        constant_align=8,  # which a reader of FlexBuffers may count on
        headers={f"{op.symbol}.h": _Prototype(op).render()},
    )
