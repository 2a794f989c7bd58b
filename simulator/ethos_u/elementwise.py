"""The elementwise operations, up to the output's zero point."""

import numpy as np

from microkiln.boards.ethos_u.errors import unmodelled
from microkiln.boards.ethos_u.fields import ScaledOperand
from microkiln.boards.ethos_u.operations import KernelOp, Kind, Scale
from microkiln.simulator.ethos_u.footprint import Ints
from microkiln.simulator.ethos_u.output_stage import apply_ofm_scale, require_unit_scale, rescale


def unary(kernel: KernelOp, values: Ints) -> Ints:
    if kernel.kind is Kind.CLZ or kernel.ifm.element_bytes == 4:
        require_unit_scale(kernel, f"{8 * kernel.ifm.element_bytes}-bit {kernel.kind.name}")
    if kernel.kind is Kind.ABS:
        return apply_ofm_scale(kernel, np.abs(values))
    if kernel.kind is Kind.LRELU:
        return np.where(values < 0, apply_ofm_scale(kernel, values), values)
    _, bit_length = np.frexp(values & 0xFFFFFFFF)
    return np.asarray(32 - bit_length, np.int64)


def binary(kernel: KernelOp, first: Ints, second: Ints) -> Ints:
    a, b = (second, first) if kernel.operands.swapped else (first, second)
    if kernel.ifm2 and kernel.ifm2.element_bytes != kernel.ifm.element_bytes:
        raise unmodelled("operands of different widths")
    if kernel.kind not in (Kind.MUL, Kind.ADD, Kind.SUB):
        require_unit_scale(kernel, kernel.kind.name)
    match kernel.kind:
        case Kind.MIN:
            return np.minimum(a, b)
        case Kind.MAX:
            return np.maximum(a, b)
        case Kind.SHL | Kind.SHR:
            return _shift(kernel, a, b)
        case Kind.MUL:
            result = a * b
        case _:
            a, b = _scale_operands(kernel, a, b)
            result = a + b if kernel.kind is Kind.ADD else a - b
    if kernel.ifm.element_bytes == 4:  # the multiplier is ignored
        return rescale(result, 1, (kernel.output.scale or Scale()).shift, kernel.output.rounding)
    return apply_ofm_scale(kernel, result)


def _shift(kernel: KernelOp, values: Ints, amounts: Ints) -> Ints:
    most = 31 if kernel.kind is Kind.SHL else 63
    if amounts.min() < 0 or amounts.max() > most:
        raise unmodelled(f"{kernel.kind.name} by less than 0 or more than {most}")
    return values << amounts if kernel.kind is Kind.SHL else rescale(values, 1, amounts, kernel.output.rounding)


def _scale_operands(kernel: KernelOp, a: Ints, b: Ints) -> tuple[Ints, Ints]:
    operands, scale = kernel.operands, kernel.operands.scale_a
    if operands.scaled is ScaledOperand.NEITHER:
        return a * (scale.multiplier & 0xFFFF), b * operands.factor_b
    if kernel.ifm.element_bytes == 4:
        raise unmodelled("a 32-bit scale on a 32-bit operand")
    headroom = 20 if kernel.ifm.element_bytes == 1 else 15

    def scaled(values: Ints) -> Ints:
        return rescale(values << headroom, scale.multiplier, scale.shift + headroom, operands.rounding)

    if operands.scaled is ScaledOperand.A:
        return scaled(a), b << headroom - 1
    return a << headroom - 1, scaled(b)
