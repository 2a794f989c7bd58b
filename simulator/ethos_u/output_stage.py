"""Scaling, clamping and tables: the end of every kernel operation."""

import numpy as np

from microkiln.boards.ethos_u.errors import unmodelled
from microkiln.boards.ethos_u.fields import Rounding
from microkiln.boards.ethos_u.operations import KernelOp, Scale
from microkiln.simulator.ethos_u.footprint import Ints

_INT32 = (-(1 << 31), (1 << 31) - 1)


def rescale(values: Ints, multiplier: Ints | int, shift: Ints | int, rounding: Rounding) -> Ints:
    """values * multiplier / 2**shift, exactly, however wide the product."""
    multiplier, shift = np.asarray(multiplier), np.asarray(shift)
    if int(np.abs(values).max()) * int(multiplier.max()) >= (1 << 63) - (1 << 31):
        values, multiplier, shift = values.astype(object), multiplier.astype(object), shift.astype(object)
    product = values * multiplier
    if rounding is Rounding.TRUNCATE:
        result = product >> shift
    else:
        if rounding is Rounding.DOUBLE:
            product = product + np.where(product < 0, -1, 1) * np.where(shift > 31, 1 << 30, 0)
        # Adding the last bit shifted out rounds half up without a sum that could overflow.
        result = (product >> shift) + (product >> np.maximum(shift - 1, 0) & np.minimum(shift, 1))
    if result.dtype == object:
        result = np.clip(result, -(1 << 62), 1 << 62)
    return np.asarray(result, np.int64)


def apply_ofm_scale(kernel: KernelOp, values: Ints) -> Ints:
    scale = kernel.output.scale
    return values if scale is None else rescale(values, scale.multiplier, scale.shift, kernel.output.rounding)


def require_unit_scale(kernel: KernelOp, what: str) -> None:
    scale = kernel.output.scale or Scale()
    if scale.multiplier != 1 << scale.shift:
        raise unmodelled(f"{what} with a scale other than 1")


def activate(kernel: KernelOp, values: Ints, table: bytes | None) -> Ints:
    if kernel.output.clamp is None:
        return np.clip(values, *_INT32)
    values = np.clip(values + kernel.ofm.zero_point, *kernel.output.clamp)
    if table is None:
        return values
    size = kernel.ofm.element_bytes
    if size == 2:
        base, slope = np.frombuffer(table, "<i2").astype(np.int64).reshape(-1, 2).T
        segment = (values >> 7) + 256
        interpolated: Ints = base[segment] + ((slope[segment] * (values & 127) + 64) >> 7)
        return np.clip(interpolated, -32768, 32767)
    entries = np.frombuffer(table, f"<{'i' if kernel.ofm.signed else 'u'}{size}").astype(np.int64)
    return entries[values + 128 * kernel.ofm.signed]
