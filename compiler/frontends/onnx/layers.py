"""ONNX's matrix products, normalisations and softmaxes."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from microkiln.compiler import ops
from microkiln.compiler.frontends.onnx.node import Converter, OnnxNode
from microkiln.compiler.frontends.onnx.windows import as_image, from_image
from microkiln.compiler.frontends.operands import axis_of
from microkiln.compiler.ir.graph import Operator
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.ops.builder import Builder, as_quantization
from microkiln.compiler.ops.checks import require
from microkiln.compiler.ops.division import Div
from microkiln.compiler.ops.functions import Rsqrt, Sqrt, Square
from microkiln.compiler.ops.matmul import BatchMatmul
from microkiln.compiler.ops.normalization import LogSoftmax
from microkiln.compiler.ops.reductions import Sum


def dense(builder: Builder, data: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    """The weights are [output, input]."""
    return builder.apply(ops.FullyConnected(keep_dims=True), data, weights, bias or builder.filled([weights.shape[0]]))


def matmul(call: OnnxNode) -> Tensor:
    first, second = call.input(0), call.input(1)
    rows = call.reshape(first, (1,) * (2 - len(first.shape)) + first.shape)
    columns = call.reshape(second, second.shape + (1,) * (2 - len(second.shape)))
    if columns.is_constant and len(columns.shape) == 2:
        result = dense(call, rows, call.transpose(columns, (1, 0)))
    else:
        result = call.apply(BatchMatmul(), rows, columns)
    *batches, height, width = result.shape
    return call.reshape(result, batches + [height] * (len(first.shape) > 1) + [width] * (len(second.shape) > 1))


def gemm(call: OnnxNode) -> Tensor:
    """Fusion later folds the factors and the bias into the dense layer."""
    operands = (call.move_axis(call.input(n), -1, -2 if call.get(f"trans{'AB'[n]}") else -1) for n in range(2))
    result, bias = _scaled(call, matmul(call.on(*operands)), call.get("alpha", 1.0)), call.optional(2)
    beta = call.get("beta", 1.0)
    return call.apply(ops.Add(), result, _scaled(call, bias, beta)) if bias and beta else result


def _scaled(call: OnnxNode, data: Tensor, factor: float) -> Tensor:
    return data if factor == 1 else call.apply(ops.Mul(), data, factor)


def _per_channel(call: OnnxNode, values: Tensor, rank: int) -> Tensor:
    return call.reshape(values, (values.type.size, *(1,) * (rank - 2)))


def _batch_normalization(call: OnnxNode) -> Tensor:
    require(not call.get("training_mode"), "it is in training mode; export the model after eval()")
    data, scale, bias, mean, variance = map(call.input, range(5))
    factor = call.apply(Div(), scale, call.apply(Sqrt(), call.apply(ops.Add(), variance, call.get("epsilon", 1e-5))))
    shift = call.apply(ops.Sub(), bias, call.apply(ops.Mul(), mean, factor))
    if not call.get("spatial", 1) and factor.type.size == math.prod(data.shape[1:]):  # each value has its own
        return _affine(call, data, *(call.reshape(values, data.shape[1:]) for values in (factor, shift)))
    require(factor.type.size == math.prod(data.shape[1:2]), f"it has {factor.type.size} scales for {list(data.shape)}")
    if data not in call.dequantized or not factor.is_constant:
        return _affine(call, data, *(_per_channel(call, values, len(data.shape)) for values in (factor, shift)))
    # There is no layer to join. As a depthwise convolution it has an integer form, with the factors for its scales.
    values = factor.values.reshape(1, 1, 1, -1)
    weights = call.constant(values, quantization=as_quantization(np.abs(values) / 64))
    image = as_image(
        call, data if len(data.shape) == 4 else call.reshape(data, (*data.shape[:2], math.prod(data.shape[2:])))
    )
    result = call.apply(ops.DepthwiseConv2D(), image, weights, shift)
    return call.reshape(from_image(call, result, 4 if len(data.shape) == 4 else 3), data.shape)


def _affine(call: OnnxNode, data: Tensor, factor: Tensor, shift: Tensor | None) -> Tensor:
    for op, operand, neutral in ((ops.Mul(), factor, 1), (ops.Add(), shift, 0)):
        if operand and not (operand.is_constant and (operand.values == neutral).all()):
            data = call.apply(op, data, operand)
    return data


def _standardized(call: OnnxNode, data: Tensor, axes: Sequence[int], *, centre: bool = True) -> Tensor:
    mean = ops.Mean(tuple(axes), keep_dims=True)
    data = call.apply(ops.Sub(), data, call.apply(mean, data)) if centre else data
    variance = call.apply(ops.Add(), call.apply(mean, call.apply(Square(), data)), call.get("epsilon", 1e-5))
    return call.apply(ops.Mul(), data, call.apply(Rsqrt(), variance))


def _layer_normalization(call: OnnxNode, *, centre: bool = True) -> Tensor:
    data = call.input(0)
    axes = range(axis_of(call.get("axis", -1), len(data.shape)), len(data.shape))
    return _affine(call, _standardized(call, data, axes, centre=centre), call.input(1), call.optional(2))


def _group_normalization(call: OnnxNode) -> Tensor:
    """An InstanceNormalization has a group for each channel. Before opset 21 the factors are per group."""
    data = call.input(0)
    (batches, channels, *rest), groups = data.shape, call.get("num_groups", data.shape[1])
    grouped = call.reshape(data, (batches, groups, channels // groups, *rest))
    result = _standardized(call, grouped, range(2, len(grouped.shape)))
    result = call.reshape(result, data.shape) if call.input(1).type.size == channels else result
    return call.reshape(
        _affine(call, result, *(_per_channel(call, call.input(n), len(result.shape)) for n in (1, 2))), data.shape
    )


def _lp_normalization(call: OnnxNode) -> Tensor:
    data, is_squared = call.input(0), call.choice("p", 2, 1) == 2
    total = Sum((axis_of(call.get("axis", -1), len(data.shape)),), keep_dims=True)
    norm = call.apply(total, call.apply(Square() if is_squared else ops.Abs(), data))
    norm = call.apply(ops.Maximum(), call.apply(Sqrt(), norm) if is_squared else norm, 1e-37)  # zeros stay zeros
    return call.apply(Div(), data, norm)


def along_axis(op: Operator, call: OnnxNode) -> Tensor:
    """Before opset 13, all the axes from the given one on count as one."""
    data, is_flat = call.input(0), call.get("opset", call.opset) < 13
    axis = axis_of(call.get("axis", 1 if is_flat else -1), len(data.shape))
    if is_flat:
        return call.reshape(
            call.apply(op, call.reshape(data, (*data.shape[:axis], math.prod(data.shape[axis:])))), data.shape
        )
    return call.move_axis(call.apply(op, call.move_axis(data, axis, -1)), -1, axis)


CONVERTERS: dict[str, Converter] = {
    "BatchNormalization": _batch_normalization,
    "Gemm": gemm,
    "GroupNormalization": _group_normalization,
    "InstanceNormalization": _group_normalization,
    "LayerNormalization": _layer_normalization,
    "LogSoftmax": partial(along_axis, LogSoftmax()),
    "LpNormalization": _lp_normalization,
    "MatMul": matmul,
    "RMSNormalization": partial(_layer_normalization, centre=False),
    "Softmax": partial(along_axis, ops.Softmax()),
}
