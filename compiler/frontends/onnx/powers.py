"""ONNX's Pow. An integer to a float's power is the real result, rounded towards zero."""

from microkiln.compiler import ops
from microkiln.compiler.frontends.onnx.arithmetic import cast
from microkiln.compiler.frontends.onnx.node import Converter, OnnxNode
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.ops import functions, logic
from microkiln.compiler.ops.division import Pow

_SHORTCUTS = {2: functions.Square(), 0.5: functions.Sqrt(), -0.5: functions.Rsqrt()}
_ERROR = 2**-20  # the relative error of a power in float32


def _power(call: OnnxNode) -> Tensor:
    data, exponent = call.input(0), call.input(1)
    is_single = exponent.is_constant and exponent.type.size == 1 and len(exponent.shape) <= len(data.shape)
    number = exponent.values.item() if is_single else None
    if data.type.dtype == "float32" and number in _SHORTCUTS:
        return call.apply(_SHORTCUTS[number], data)
    if data.type.dtype == "float32" or exponent.type.dtype != "float32":
        return call.apply(Pow(), data, cast(call, exponent, data.type.dtype))
    return _integer_root(call, data) if number == 0.5 else _integer_power(call, data, exponent)


def _integer_root(call: OnnxNode, data: Tensor) -> Tensor:
    """float32 rounds a number just below a large square up to it, which makes the root 1 too large."""
    root = cast(call, call.apply(functions.Sqrt(), cast(call, data, "float32")), data.type.dtype)
    is_above = call.apply(logic.Greater(), call.apply(Pow(), root, 2), call.apply(ops.Maximum(), data, 0), dtype="bool")
    return call.apply(ops.Sub(), root, cast(call, is_above, data.type.dtype))


def _integer_power(call: OnnxNode, data: Tensor, exponent: Tensor) -> Tensor:
    """A whole exponent that is not negative is taken in integers, which float32 would round."""
    whole = cast(call, call.apply(ops.Relu(), exponent), data.type.dtype)
    is_whole = call.apply(logic.Equal(), cast(call, whole, "float32"), exponent, dtype="bool")
    exact = call.apply(Pow(), data, whole)
    if is_whole.is_constant and is_whole.values.all():
        return exact
    # The cube root of 27 must not become 2 for an error in its last bit.
    real = call.apply(Pow(), cast(call, data, "float32"), exponent)
    nearest = call.apply(functions.Round(), real)
    gap = call.apply(ops.Abs(), call.apply(ops.Sub(), real, nearest))
    is_near = call.apply(logic.Less(), gap, call.apply(ops.Mul(), real, _ERROR), dtype="bool")
    rounded = cast(call, call.apply(logic.SelectV2(), is_near, nearest, real, dtype="float32"), data.type.dtype)
    return call.apply(logic.SelectV2(), is_whole, exact, rounded, dtype=data.type.dtype)


CONVERTERS: dict[str, Converter] = {"Pow": _power}
