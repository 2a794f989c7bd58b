"""The ONNX operators that work element by element, and the reductions."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from microkiln.compiler import ops
from microkiln.compiler.frontends.onnx.activations import celu, softplus
from microkiln.compiler.frontends.onnx.declared import computed_type, type_name
from microkiln.compiler.frontends.onnx.node import Converter, OnnxNode
from microkiln.compiler.frontends.operands import axis_of
from microkiln.compiler.ir.graph import Operator
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.ops import functions, logic, reductions
from microkiln.compiler.ops.binary import Prelu
from microkiln.compiler.ops.builder import Builder
from microkiln.compiler.ops.checks import require
from microkiln.compiler.ops.division import Div, FloorMod
from microkiln.compiler.ops.quantized import is_quantized, real_range
from microkiln.compiler.ops.ranking import TopkV2
from microkiln.compiler.ops.sums import Cumsum
from microkiln.compiler.passes.activations import CLAMPS
from microkiln.compiler.quantization.erf import Erf, Erfc

_LARGEST = float(np.finfo(np.float32).max)


def _wide(call: OnnxNode, tensor: Tensor) -> Tensor:
    """ONNX computes on narrow integers as they are stored, where our operators would scale them."""
    return cast(call, tensor, "int32") if is_quantized(tensor) else tensor


def cast(builder: Builder, data: Tensor, dtype: str) -> Tensor:
    return data if data.type.dtype == dtype else builder.apply(logic.Cast(), data, dtype=dtype)


def _unary(op: Operator, call: OnnxNode) -> Tensor:
    return cast(call, call.apply(op, _wide(call, call.input(0))), call.input(0).type.dtype)


def combined(op: Operator, call: OnnxNode) -> Tensor:
    inputs = [_wide(call, tensor) for tensor in call.all_inputs()]
    return cast(call, reduce(partial(call.apply, op), inputs), call.input(0).type.dtype)


def _compared(op: Operator, call: OnnxNode) -> Tensor:
    return call.apply(op, _wide(call, call.input(0)), _wide(call, call.input(1)), dtype="bool")


def _clamped(call: OnnxNode, data: Tensor, low: float, high: float) -> Tensor:
    low, high = -math.inf if low <= -_LARGEST else low, math.inf if high >= _LARGEST else high
    for kind in CLAMPS:
        if data.type.dtype == "float32" and real_range(kind.activation) == (low, high):
            return call.apply(kind(), data)
    data = data if low == -math.inf else call.apply(ops.Maximum(), data, low)
    return data if high == math.inf else call.apply(ops.Minimum(), data, high)


def _clip(call: OnnxNode) -> Tensor:
    data = call.input(0)
    if all(bound is None or bound.is_constant for bound in call.inputs[1:]):
        return _clamped(call, data, *call.numbers("min", 1) or [-math.inf], *call.numbers("max", 2) or [math.inf])
    for op, bound in ((ops.Maximum(), call.optional(1)), (ops.Minimum(), call.optional(2))):
        data = call.apply(op, data, bound) if bound else data
    return data


def _mod(call: OnnxNode) -> Tensor:
    if not call.choice("fmod", 0, 1):
        return combined(FloorMod(), call)
    data, divisor = (call.apply(ops.Abs(), call.input(index)) for index in range(2))
    return call.apply(ops.Mul(), call.apply(FloorMod(), data, divisor), _sign(call))


def _sign(call: OnnxNode) -> Tensor:
    data = _wide(call, call.input(0))
    sides = (
        cast(call, call.apply(op, data, 0, dtype="bool"), data.type.dtype) for op in (logic.Greater(), logic.Less())
    )
    return cast(call, call.apply(ops.Sub(), *sides), call.input(0).type.dtype)


def _elu(call: OnnxNode, data: Tensor, alpha: float) -> Tensor:
    curve = call.apply(functions.Elu(), data)
    return curve if alpha == 1 else call.apply(ops.LeakyRelu(alpha), curve)


def _selu(call: OnnxNode) -> Tensor:
    curve = _elu(call, call.input(0), call.get("alpha", 1.6732632))
    return call.apply(ops.Mul(), curve, call.get("gamma", 1.050701))


def _celu(call: OnnxNode) -> Tensor:
    alpha = call.get("alpha", 1.0)
    require(alpha > 0, f"its alpha {alpha} is not positive")
    return celu(call, call.input(0), alpha)


def _hard_sigmoid(call: OnnxNode) -> Tensor:
    line = call.apply(ops.Add(), call.apply(ops.Mul(), call.input(0), call.get("alpha", 0.2)), call.get("beta", 0.5))
    return _clamped(call, line, 0, 1)


def _swish(call: OnnxNode) -> Tensor:
    data, alpha = call.input(0), call.get("alpha", 1.0)
    return call.apply(
        ops.Mul(), data, call.apply(ops.Logistic(), data if alpha == 1 else call.apply(ops.Mul(), data, alpha))
    )


def where(call: OnnxNode) -> Tensor:
    return call.apply(logic.SelectV2(), *map(call.input, range(3)), dtype=call.input(1).type.dtype)


def _reduced(
    kind: type[reductions.Reduction], call: OnnxNode, before: Operator | None = None, after: Operator | None = None
) -> Tensor:
    data = _wide(call, call.input(0))
    data = call.apply(before, data) if before else data
    axes = {axis_of(axis, len(data.shape)) for axis in call.integers("axes", 1)}
    is_idle, keep_dims = call.get("noop_with_empty_axes") and not axes, bool(call.get("keepdims", 1))
    if not is_idle:
        data = call.apply(kind(tuple(sorted(axes or range(len(data.shape)))), keep_dims), data)
    return cast(call, call.apply(after, data) if after else data, call.input(0).type.dtype)


def _log_sum_exp(call: OnnxNode) -> Tensor:
    """The largest value is taken out first, so that nothing overflows. If it is infinite, so is the result."""
    data, axes = call.input(0), call.optional(1)
    kept = replace(call, attributes={**call.attributes, "keepdims": 1})
    largest = call.apply(ops.Minimum(), _reduced(reductions.ReduceMax, kept), _LARGEST)
    largest = call.apply(ops.Maximum(), largest, -_LARGEST)
    total = _reduced(
        reductions.Sum, call.on(call.apply(ops.Sub(), data, largest), axes), functions.Exp(), functions.Log()
    )
    return call.apply(ops.Add(), total, call.reshape(largest, total.shape))


def _position(kind: type[reductions.Position], call: OnnxNode) -> Tensor:
    data = call.input(0)
    axis = axis_of(call.get("axis", 0), len(data.shape))
    op, size = kind((axis,), bool(call.get("keepdims", 1))), data.shape[axis]
    if not call.get("select_last_index"):
        return call.apply(op, data, dtype="int64")
    return call.apply(ops.Sub(), size - 1, call.apply(op, call.take(data, axis, range(size)[::-1]), dtype="int64"))


def _top_k(call: OnnxNode) -> list[Tensor]:
    require(call.get("largest", 1), "it takes the smallest values")
    axis = axis_of(call.get("axis", -1), len(call.input(0).shape))
    data, op = call.move_axis(_wide(call, call.input(0)), axis, -1), TopkV2(*call.integers("k", 1))
    values, indices = call.apply_several(op, [data], [data.type.dtype, "int64"])
    return [call.move_axis(each, -1, axis) for each in (cast(call, values, call.input(0).type.dtype), indices)]


def _cumsum(call: OnnxNode) -> Tensor:
    axis = axis_of(call.integers("axis", 1)[0], len(call.input(0).shape))
    return _unary(Cumsum(axis, bool(call.get("exclusive")), bool(call.get("reverse"))), call)


def _gelu(call: OnnxNode) -> Tensor:
    return _unary(functions.Gelu(call.choice("approximate", "none", "tanh") == "tanh"), call)


def leaky_relu(call: OnnxNode) -> Tensor:
    return _unary(ops.LeakyRelu(call.get("alpha", 0.01)), call)


def _table(converter: Callable[..., Tensor], **firsts: object) -> dict[str, Converter]:
    return {name: partial(converter, first) for name, first in firsts.items()}


CONVERTERS: dict[str, Converter] = {
    **_table(_unary, Abs=ops.Abs(), Neg=functions.Neg(), Exp=functions.Exp(), Log=functions.Log(), Erf=Erf()),
    **_table(_unary, Sqrt=functions.Sqrt(), Sin=functions.Sin(), Cos=functions.Cos(), Not=logic.LogicalNot()),
    **_table(_unary, Floor=functions.Floor(), Ceil=functions.Ceil(), Round=functions.Round()),
    **_table(_unary, Sigmoid=ops.Logistic(), Tanh=ops.Tanh(), HardSwish=ops.HardSwish()),
    **_table(combined, Add=ops.Add(), Sum=ops.Add(), Sub=ops.Sub(), Mul=ops.Mul(), Div=Div(), PRelu=Prelu()),
    **_table(combined, Min=ops.Minimum(), Max=ops.Maximum()),
    **_table(_compared, Equal=logic.Equal(), Less=logic.Less(), LessOrEqual=logic.LessEqual()),
    **_table(_compared, Greater=logic.Greater(), GreaterOrEqual=logic.GreaterEqual()),
    **_table(_compared, And=logic.LogicalAnd(), Or=logic.LogicalOr(), Xor=logic.NotEqual()),
    **_table(_reduced, ReduceSum=reductions.Sum, ReduceMean=ops.Mean, ReduceProd=reductions.ReduceProd),
    **_table(_reduced, ReduceMax=reductions.ReduceMax, ReduceMin=reductions.ReduceMin),
    **_table(_position, ArgMax=reductions.ArgMax, ArgMin=reductions.ArgMin),
    "Cast": lambda call: cast(call, call.input(0), computed_type(type_name(call.get("to")))),
    "CastLike": lambda call: cast(call, call.input(0), call.input(1).type.dtype),
    "Celu": _celu,
    "Clip": _clip,
    "CumSum": _cumsum,
    "Elu": lambda call: _elu(call, call.input(0), call.get("alpha", 1.0)),
    "Erfc": partial(_unary, Erfc()),  # not in the standard, but tf2onnx writes it
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "LeakyRelu": leaky_relu,
    "Mean": lambda call: call.apply(Div(), combined(ops.Add(), call), len(call.inputs)),
    "Mish": lambda call: call.apply(ops.Mul(), call.input(0), call.apply(ops.Tanh(), softplus(call, call.input(0)))),
    "Mod": _mod,
    "Reciprocal": lambda call: call.apply(Div(), 1, call.input(0)),
    "ReduceL1": partial(_reduced, reductions.Sum, before=ops.Abs()),
    "ReduceL2": partial(_reduced, reductions.Sum, before=functions.Square(), after=functions.Sqrt()),
    "ReduceLogSum": partial(_reduced, reductions.Sum, after=functions.Log()),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceSumSquare": partial(_reduced, reductions.Sum, before=functions.Square()),
    "Relu": lambda call: _clamped(call, call.input(0), 0, math.inf),
    "Selu": _selu,
    "Sign": _sign,
    "Softplus": lambda call: softplus(call, call.input(0)),
    "Softsign": lambda call: call.apply(Div(), call.input(0), call.apply(ops.Add(), _unary(ops.Abs(), call), 1)),
    "Swish": _swish,
    "TopK": _top_k,
    "Where": where,
    "com.microsoft.Gelu": _gelu,
}
