"""The rows of `operators` for the operators that compute."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import tflite

from microkiln.compiler import ops
from microkiln.compiler.frontends.operands import axis_of
from microkiln.compiler.frontends.tflite.entry import Converted, Entry, fused_activation
from microkiln.compiler.ir.graph import Node, Operator
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.ops import binary, division, functions, logic, normalization, reductions, sums
from microkiln.compiler.ops.checks import require
from microkiln.compiler.ops.convolution import Convolution, Weighted
from microkiln.compiler.ops.matmul import BatchMatmul
from microkiln.compiler.ops.pooling import L2Pool2D, Pool
from microkiln.compiler.ops.quantized import Activation
from microkiln.compiler.ops.window import Axis


def _fused(convert: Callable[[Entry, Any, Activation], Converted], options_kind: Any, entry: Entry) -> list[Node]:
    """A fused TANH is no clamp, so it becomes a node of its own."""
    options, outputs = entry.options(options_kind), tuple(entry.outputs)
    if not options or options.FusedActivationFunction() != tflite.ActivationFunctionType.TANH:
        return [Node(*convert(entry, options, fused_activation(options)), outputs)]
    require(outputs[0].type.dtype == "float32", "its fused activation TANH is supported only in float32")
    op, inputs = convert(entry, options, "none")
    inner = Tensor(outputs[0].name, dataclasses.replace(outputs[0].type, shape=op.output_shapes(inputs)[0]))
    return [Node(op, inputs, (inner,)), Node(ops.Tanh(), (inner,), outputs)]


def _is_same(options: Any) -> bool:
    mode = options.Padding()
    require(mode in (tflite.Padding.SAME, tflite.Padding.VALID), f"its padding mode {mode} is unknown")
    return bool(mode == tflite.Padding.SAME)


def _padded(op: Convolution | Pool, inputs: tuple[Tensor, ...], options: Any) -> Converted:
    if not _is_same(options):
        return op, inputs
    window = op.window(inputs)
    return dataclasses.replace(op, padding=(*window.rows.same_padding(), *window.columns.same_padding())), inputs


def _weighted_inputs(
    op: Weighted, entry: Entry, options: Any, order: tuple[int, int, int] = (0, 1, 2)
) -> tuple[Tensor, ...]:
    data, weights, bias = entry.input(order[0]), entry.input(order[1]), entry.optional(order[2])
    if bias is None or bias.type.size == 0:
        narrow = hasattr(options, "QuantizedBiasType") and options.QuantizedBiasType() == tflite.TensorType.INT32
        dtype = {"float32": "float32", "int16": "int32" if narrow else "int64"}.get(data.type.dtype, "int32")
        bias = Tensor.constant(f"{weights.name}.bias", entry.filled((op.channels(weights),), dtype))
    return data, weights, bias


def _transpose_conv(entry: Entry, options: Any, activation: Activation) -> Converted:
    require(options, "its options are missing")
    op = ops.TransposeConv2D(activation, (options.StrideH(), options.StrideW()))
    inputs = _weighted_inputs(op, entry, options, (2, 1, 3))
    shape = entry.integers(0, "output shape") if entry.input(0).is_constant else list(entry.outputs[0].shape)
    require(len(shape) == 4, f"its output {shape} does not have 4 dimensions")
    window, same = op.window(inputs), _is_same(options)
    padding: list[int] = []
    for axis, size, stride in zip((window.rows, window.columns), shape[1:3], op.stride, strict=True):
        # The file gives the padding of the convolution that would lead back from the output to the input.
        cropped = Axis(size, axis.taps, stride).same_padding()[0] if same else 0
        padding += axis.taps - 1 - cropped, size + cropped - axis.size
    require(min(padding) >= 0, f"its output {shape} is too small for its input {list(inputs[0].shape)}")
    top, bottom, left, right = padding
    return dataclasses.replace(op, padding=(top, bottom, left, right)), inputs


def _convolution(kind: type[Convolution], entry: Entry, options: Any, activation: Activation) -> Converted:
    require(options, "its options are missing")
    op = kind(
        activation,
        stride=(options.StrideH(), options.StrideW()),
        dilation=(options.DilationHFactor(), options.DilationWFactor()),
    )
    return _padded(op, _weighted_inputs(op, entry, options), options)


def _fully_connected(entry: Entry, options: Any, activation: Activation) -> Converted:
    require(not (options and options.WeightsFormat()), "its weights are in a shuffled format")
    op = ops.FullyConnected(activation, keep_dims=bool(options and options.KeepNumDims()))
    return op, _weighted_inputs(op, entry, options)


def _pool(kind: type[Pool], entry: Entry, options: Any, activation: Activation) -> Converted:
    require(options, "its options are missing")
    size, stride = (options.FilterHeight(), options.FilterWidth()), (options.StrideH(), options.StrideW())
    return _padded(kind(size, stride, activation=activation), (entry.input(0),), options)


def _arithmetic(kind: type[binary.Arithmetic], entry: Entry, options: Any, activation: Activation) -> Converted:
    return _plain(kind(activation), entry)


def _dequantize(entry: Entry) -> Converted:
    """A constant with blockwise scales is in floats already."""
    data = entry.input(0)
    return ops.Reshape(data.shape) if data.is_constant and data.type.dtype == "float32" else ops.Dequantize(), (data,)


def _softmax(entry: Entry) -> Converted:
    return ops.Softmax(entry.required_options(tflite.SoftmaxOptions).Beta()), (entry.input(0),)


def _leaky_relu(entry: Entry) -> Converted:
    return ops.LeakyRelu(entry.required_options(tflite.LeakyReluOptions).Alpha()), (entry.input(0),)


def _gelu(entry: Entry) -> Converted:
    options = entry.options(tflite.GeluOptions)
    return functions.Gelu(bool(options and options.Approximate())), (entry.input(0),)


def _l2_normalization(entry: Entry) -> Converted:
    require(fused_activation(entry.options(tflite.L2NormOptions)) == "none", "it has a fused activation")
    return normalization.L2Normalization(), (entry.input(0),)


def _batch_matmul(entry: Entry) -> Converted:
    options = entry.options(tflite.BatchMatMulOptions)
    return _plain(BatchMatmul(options.AdjX(), options.AdjY()) if options else BatchMatmul(), entry)


def _reduction(kind: type[reductions.Reduction], entry: Entry) -> Converted:
    data, options = entry.input(0), entry.options(tflite.ReducerOptions)
    axes = {axis_of(axis, len(data.shape)) for axis in entry.integers(1, "axes") if data.shape}
    return kind(tuple(sorted(axes)), bool(options and options.KeepDims())), (data,)


def _cumsum(entry: Entry) -> Converted:
    data, options = entry.input(0), entry.options(tflite.CumsumOptions)
    modes = (options.Exclusive(), options.Reverse()) if options else ()
    return sums.Cumsum(axis_of(entry.integers(1, "axis", 1)[0], len(data.shape)), *modes), (data,)


def _select(entry: Entry) -> list[Node]:
    """Here a condition of one dimension chooses along the first axis."""
    op, (condition, *choices) = _plain(logic.SelectV2(), entry)
    if len(condition.shape) != 1 or len(choices[0].shape) < 2:
        return [Node(op, (condition, *choices), tuple(entry.outputs))]
    shape = condition.shape + (1,) * (len(choices[0].shape) - 1)
    raised = Tensor(condition.name, dataclasses.replace(condition.type, shape=shape))
    return [Node(ops.Reshape(shape), (condition,), (raised,)), Node(op, (raised, *choices), tuple(entry.outputs))]


def _plain(op: Operator, entry: Entry) -> Converted:
    return op, entry.all_inputs() if op.arity is None else tuple(map(entry.input, range(op.arity)))


_PLAIN: tuple[type[Operator], ...] = (
    *(ops.Abs, ops.HardSwish, ops.Logistic, ops.Quantize, ops.Tanh),
    *(ops.Relu, ops.Relu0To1, ops.Relu6, ops.ReluN1To1),
    *(ops.Maximum, ops.Minimum, binary.Prelu, binary.SquaredDifference, sums.AddN),
    *(division.FloorDiv, division.FloorMod, division.Pow),
    *(functions.Ceil, functions.Floor, functions.Round, functions.Neg, functions.Square, functions.Elu),
    *(functions.Cos, functions.Sin, functions.Exp, functions.Log, functions.Rsqrt, functions.Sqrt),
    *(logic.Equal, logic.NotEqual, logic.Greater, logic.GreaterEqual, logic.Less, logic.LessEqual),
    *(logic.LogicalAnd, logic.LogicalNot, logic.LogicalOr, logic.SelectV2, logic.Cast),
    normalization.LogSoftmax,
)
_REDUCTIONS: tuple[type[reductions.Reduction], ...] = (
    *(ops.Mean, reductions.Sum, reductions.ReduceProd, reductions.ArgMax, reductions.ArgMin),
    *(reductions.ReduceMax, reductions.ReduceMin, reductions.ReduceAll, reductions.ReduceAny),
)

CONVERTERS: dict[str, Callable[[Entry], Converted]] = {
    **{kind.name: partial(_plain, kind()) for kind in _PLAIN},
    **{kind.name: partial(_reduction, kind) for kind in _REDUCTIONS},
    "BATCH_MATMUL": _batch_matmul,
    "CUMSUM": _cumsum,
    "DEQUANTIZE": _dequantize,
    "GELU": _gelu,
    "L2_NORMALIZATION": _l2_normalization,
    "LEAKY_RELU": _leaky_relu,
    "SOFTMAX": _softmax,
}
EXPANSIONS: dict[str, Callable[[Entry], list[Node]]] = {
    "ADD": partial(_fused, partial(_arithmetic, ops.Add), tflite.AddOptions),
    "AVERAGE_POOL_2D": partial(_fused, partial(_pool, ops.AveragePool2D), tflite.Pool2DOptions),
    "CONV_2D": partial(_fused, partial(_convolution, ops.Conv2D), tflite.Conv2DOptions),
    "DEPTHWISE_CONV_2D": partial(_fused, partial(_convolution, ops.DepthwiseConv2D), tflite.DepthwiseConv2DOptions),
    "DIV": partial(_fused, partial(_arithmetic, division.Div), tflite.DivOptions),
    "FULLY_CONNECTED": partial(_fused, _fully_connected, tflite.FullyConnectedOptions),
    "L2_POOL_2D": partial(_fused, partial(_pool, L2Pool2D), tflite.Pool2DOptions),
    "MAX_POOL_2D": partial(_fused, partial(_pool, ops.MaxPool2D), tflite.Pool2DOptions),
    "MUL": partial(_fused, partial(_arithmetic, ops.Mul), tflite.MulOptions),
    "SELECT": _select,
    "SUB": partial(_fused, partial(_arithmetic, ops.Sub), tflite.SubOptions),
    "TRANSPOSE_CONV": partial(_fused, _transpose_conv, tflite.TransposeConvOptions),
}
