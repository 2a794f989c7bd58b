"""QUANTIZE from float32 to a byte. It multiplies by the scale's reciprocal, and divides only near a tie."""

from dataclasses import dataclass

import numpy as np

from microkiln.compiler.interface.kernel import Function, Kernel, RowWalk, natural_rows
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ops.quantized import rounds_once
from microkiln.templates import Template

_ONE = 2**16
_MARGIN = 8  # in 65,536ths. Rounding the reciprocal, the product, the sum and the true quotient errs by under 6


@dataclass(frozen=True)
class _Convert(Template):
    path = "kernels/arm_fpu/quantize.S.j2"
    length: int
    is_signed: bool
    ties_to_even: bool
    zero_level: int  # the zero point, counted from the lowest value
    near_tie: int  # a value is near a tie if all these bits of its fraction are set
    scale_bits: int
    factor_bits: int
    offset_bits: int


@dataclass(frozen=True)
class _Rows(Template):
    path = "kernels/arm_fpu/quantize.c.j2"
    length: int
    ties_to_even: bool
    convert: Function


def check(node: Node) -> bool | str:
    if node.output.type.element_bytes > 1:
        return f"its output is {node.output.type.dtype}"
    return 2**-100 < node.output.scale < 2**100 or "its scale has no usable reciprocal"


def lower(region: Region) -> Kernel:
    (data,), output, rows = region.root.inputs, region.output, natural_rows(region.output)
    length, lowest = output.type.size // rows, np.iinfo(output.type.dtype).min
    zero_level = output.zero_point - lowest
    floats = np.array([output.scale, _ONE / output.scale, (zero_level + 0.5) * _ONE - _MARGIN], np.float32)
    to_even = rounds_once(region.root.op)
    template = _Convert(length, lowest < 0, to_even, zero_level, _ONE - 2 * _MARGIN, *floats.view(np.uint32).tolist())
    entry = Function.of("quantize", _Rows(length, to_even, Function.of("convert", template)))
    return Kernel(entry, (RowWalk.in_step(data, rows),), rows)
