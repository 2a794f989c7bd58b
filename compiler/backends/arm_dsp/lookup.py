"""Any function of one 8-bit value, as a table."""

from dataclasses import dataclass

import numpy as np

from microkiln.compiler.backends.portable import tables
from microkiln.compiler.backends.shared.words import BYTES
from microkiln.compiler.interface.kernel import Function, Kernel, RowWalk, natural_rows
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ops import OPERATORS
from microkiln.compiler.ops.binary import Extremum
from microkiln.compiler.ops.pointwise import Pointwise, is_per_channel
from microkiln.templates import Template

NAMES = tuple(
    name
    for name, op in OPERATORS.items()
    if issubclass(op, Pointwise | Extremum) and "int8" in op.dtypes and name != "DEQUANTIZE"
)


@dataclass(frozen=True)
class _Translate(Template):
    path = "kernels/arm_dsp/lookup.S.j2"


@dataclass(frozen=True)
class _Rows(Template):
    path = "kernels/arm_dsp/lookup.c.j2"
    row_bytes: int
    translate: Function


def check(node: Node) -> bool | str:
    for tensor in (*node.inputs, node.output):
        if tensor.type.dtype not in BYTES or is_per_channel(tensor):
            return f"it has {tensor.type.dtype} values, not bytes with one scale"
    varying = {tensor for tensor in node.inputs if not (tensor.is_constant and tensor.type.size == 1)}
    if len(varying) != 1 or varying.pop().is_constant:
        return "it is not a function of one tensor"
    return not isinstance(node.op, Pointwise) or node.op.lowest_input(node) is None or "its input has to be checked"


def lower(region: Region) -> Kernel:
    (data, table), rows = tables.table_of(region), natural_rows(region.output)
    entry = Function.of("lookup", _Rows(data.type.size // rows, Function.of("translate", _Translate())))
    walk = RowWalk.in_step(data, rows, region.inputs.index(data))
    by_byte = np.roll(table, np.iinfo(data.type.dtype).min).astype(np.int8)
    return Kernel(entry, (walk,), rows, {"table": by_byte}, in_place=True)
