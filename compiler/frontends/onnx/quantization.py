"""QuantizeLinear and DequantizeLinear, and the QOperator forms, each of which is a float operator between those."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from microkiln.compiler import ops
from microkiln.compiler.frontends.onnx import arithmetic, layers, movement, windows
from microkiln.compiler.frontends.onnx.declared import computed_type, type_name
from microkiln.compiler.frontends.onnx.node import Converter, OnnxNode
from microkiln.compiler.frontends.operands import axis_of
from microkiln.compiler.ir.tensor import Array, Quantization, Tensor
from microkiln.compiler.ops.builder import MAX_CONSTANT_VALUES, as_quantization, require_size
from microkiln.compiler.ops.checks import require
from microkiln.compiler.ops.quantized import QUANTIZED

_FOUR_BITS = {"int4": (-8, 7), "uint4": (0, 15)}
_SHIFT = 2**15
# A uint16 tensor is held as int16, less `_SHIFT`. That does not change the results of the first of these sets. The
# second only selects values, so its results are shifted too.
_UNAFFECTED = {"ArgMax", "ArgMin", "DequantizeLinear", "Shape", "Size"}
_SELECTING = {"Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity"}
_SELECTING |= {"MaxPool", "Reshape", "Slice", "SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"}


def on_uint16(name: str, converter: Converter, call: OnnxNode) -> Tensor | Sequence[Tensor]:
    """Converts a node that reads a uint16 tensor, which only a few operators can do on its shifted values."""
    if name == "Cast":
        return converter(call.on(call.apply(ops.Add(), arithmetic.cast(call, call.input(0), "int32"), _SHIFT)))
    require(name in _UNAFFECTED | _SELECTING, "it computes with uint16 values; dequantise or cast them first")
    results = converter(call)
    if name in _SELECTING:
        call.shifted.update([results] if isinstance(results, Tensor) else results)
    return results


def per_tensor(call: OnnxNode, index: int, *, is_shifted: bool = False) -> Quantization:
    """Reads the scale from the input at `index`, and the zero point from the next."""
    scales, zero_points = set(call.numbers("scale", index)), set(call.integers("zero point", index + 1) or [0])
    require(len(scales) == len(zero_points) == 1, "it gives an activation a scale per channel")
    return Quantization.per_tensor(scales.pop(), zero_points.pop() - _SHIFT * is_shifted)


def _spread(call: OnnxNode, data: Tensor, index: int, axis: int) -> Array:
    """A scale or zero point for each value of a constant."""
    require_size(data.shape, MAX_CONSTANT_VALUES)
    values = call.array("scale or zero point", index)
    values = values.astype(np.float64) if values.size else np.zeros(1)
    if values.size > 1 and (block := call.get("block_size")):
        values = values.reshape(call.input(index).shape).take(np.arange(data.shape[axis]) // block, axis)
    elif values.size > 1:
        values = values.reshape(-1, *(1 for _ in data.shape[axis_of(axis, len(data.shape)) + 1 :]))
    return np.broadcast_to(values if values.size > 1 else values[0], data.shape)


def _dequantize(call: OnnxNode, index: int = 0, axis: int | None = None) -> Tensor:
    """Dequantises the input at `index`. Its scale and zero point are the next two inputs."""
    data = call.input(index)
    if data.is_constant:
        scales, zero_points = (
            _spread(call, data, index + n, call.get("axis", 1) if axis is None else axis) for n in (1, 2)
        )
        scales = scales.astype(np.float32)
        return call.constant(
            (data.values.astype(np.int64) - zero_points) * scales, quantization=as_quantization(scales)
        )
    if (given := per_tensor(call, index + 1, is_shifted=data in call.shifted)) != data.type.quantization:
        data = call.apply(ops.Reshape(data.shape), data, quantization=given)
    return call.apply(ops.Dequantize(), data, dtype="float32")


def _dequantize_linear(call: OnnxNode) -> Tensor:
    if code := call.get("output_dtype"):
        require(computed_type(type_name(code)) == "float32", f"its output_dtype is {type_name(code)}")
    return _dequantize(call)


def _quantize(call: OnnxNode, dtype: str = "uint8") -> Tensor:
    data, zero_point, code = call.input(0), call.optional(2), call.get("output_dtype")
    dtype = zero_point.type.dtype if zero_point else type_name(code) if code else dtype
    require(not code or type_name(code) == dtype, f"its output_dtype is not the {dtype} of its zero point")
    if precision := call.get("precision"):
        require(type_name(precision) == "float32", f"its precision is {type_name(precision)}, not float32")
    require(dtype in (*QUANTIZED, "uint16") or (dtype in _FOUR_BITS and data.is_constant), f"it makes {dtype} values")
    if data.is_constant:
        scales, zero_points = (_spread(call, data, n, call.get("axis", 1)) for n in (1, 2))
        steps = np.rint(data.values / scales.astype(np.float32)) + zero_points
        ends = _FOUR_BITS.get(dtype) or (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return call.constant(steps.clip(*ends), "int8" if dtype in _FOUR_BITS else dtype)
    data = arithmetic.cast(call, data, "float32")
    if dtype != "uint16":
        return call.apply(ops.Quantize(), data, dtype=dtype, quantization=per_tensor(call, 1))
    held = call.apply(ops.Quantize(), data, dtype="int16", quantization=per_tensor(call, 1, is_shifted=True))
    call.shifted.add(held)
    return held


def _result(call: OnnxNode, real: Tensor, index: int, data: Tensor) -> Tensor:
    return _quantize(
        replace(call.on(real, call.input(index), call.optional(index + 1)), attributes={}), data.type.dtype
    )


def _operator(converter: Callable[[OnnxNode], Tensor], count: int, call: OnnxNode) -> Tensor:
    """Its inputs are `count` triples of a tensor, a scale and a zero point, and then the output's pair."""
    operands = [_dequantize(call, 3 * n, axis=-2 if n < count - 1 else -1) for n in range(count)]
    return _result(call, converter(call.on(*operands)), 3 * count, call.input(0))


def _pool(converter: Callable[[OnnxNode], Tensor], call: OnnxNode) -> Tensor:
    if not call.get("channels_last"):
        return converter(call)
    return call.move_axis(converter(call.on(call.move_axis(call.input(0), -1, 1))), 1, -1)


def _real_bias(call: OnnxNode, index: int, factor: float = 1) -> Tensor | None:
    if (bias := call.optional(index)) is None:
        return None
    require(bias.is_constant, "its bias is not constant")
    return call.constant(bias.values * factor * call.numbers("scale", 1) * call.numbers("scale", 4))


def _convolution(call: OnnxNode) -> Tensor:
    real = windows.convolution(call.on(_dequantize(call), _dequantize(call, 3, axis=0), _real_bias(call, 8)))
    return _result(call, real, 6, call.input(0))


def _gemm(call: OnnxNode) -> Tensor:
    weights = _dequantize(call, 3, axis=0 if call.get("transB") else 1)
    real = layers.gemm(call.on(_dequantize(call), weights, _real_bias(call, 6, call.get("alpha", 1.0))))
    return _result(call, real, 7, call.input(0)) if call.optional(7) else real


def _concat(call: OnnxNode) -> Tensor:
    parts = [_dequantize(call, index) for index in range(2, len(call.inputs), 3)]
    return _result(call, movement.concat(call.on(*parts)), 0, call.input(2))


def _where(call: OnnxNode) -> Tensor:
    real = arithmetic.where(call.on(call.input(0), _dequantize(call, 1), _dequantize(call, 4)))
    return _result(call, real, 7, call.input(1))


_CONTRIBUTED: dict[str, Converter] = {
    "DequantizeLinear": _dequantize,
    "QGemm": _gemm,
    "QLinearAdd": partial(_operator, partial(arithmetic.combined, ops.Add()), 2),
    "QLinearAveragePool": partial(_operator, partial(_pool, windows.average_pool), 1),
    "QLinearConcat": _concat,
    "QLinearGlobalAveragePool": partial(_operator, partial(_pool, windows.global_average_pool), 1),
    "QLinearLeakyRelu": partial(_operator, arithmetic.leaky_relu, 1),
    "QLinearMul": partial(_operator, partial(arithmetic.combined, ops.Mul()), 2),
    "QLinearSigmoid": partial(_operator, lambda call: call.apply(ops.Logistic(), call.input(0)), 1),
    "QLinearSoftmax": partial(_operator, partial(layers.along_axis, ops.Softmax()), 1),
    "QLinearWhere": _where,
    "QuantizeLinear": _quantize,
}
CONVERTERS: dict[str, Converter] = {
    "DequantizeLinear": _dequantize_linear,
    "QLinearConv": _convolution,
    "QLinearMatMul": partial(_operator, layers.matmul, 2),
    "QuantizeLinear": _quantize,
    **{f"com.microsoft.{name}": converter for name, converter in _CONTRIBUTED.items()},
}
