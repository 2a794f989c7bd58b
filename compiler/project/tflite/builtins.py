"""From our operators back to TensorFlow Lite's."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tflite

from microkiln.compiler import ops
from microkiln.compiler.ir.graph import Node, Operator
from microkiln.compiler.ir.tensor import Quantization, Tensor
from microkiln.compiler.ops.binary import Arithmetic
from microkiln.compiler.ops.checks import require
from microkiln.compiler.ops.convolution import Convolution, Weighted
from microkiln.compiler.ops.pooling import Pool
from microkiln.compiler.ops.quantized import is_quantized, rounds_once
from microkiln.compiler.ops.reductions import Position, Reduction
from microkiln.compiler.ops.resize import Resize
from microkiln.compiler.project.tflite.flatbuffer import FileOperator

# Where options are attributes under other names: the kind of table, and the attribute in each of its fields.
_OPTIONS: dict[type[Operator], tuple[str, dict[str, str]]] = {
    ops.BatchMatmul: ("BatchMatMulOptions", {"AdjX": "transpose_first", "AdjY": "transpose_second"}),
    ops.Cumsum: ("CumsumOptions", {"Exclusive": "exclusive", "Reverse": "reverse"}),
    ops.Gelu: ("GeluOptions", {"Approximate": "approximate"}),
    ops.L2Normalization: ("L2NormOptions", {}),
    ops.Concatenation: ("ConcatenationOptions", {"Axis": "axis"}),
    ops.LeakyRelu: ("LeakyReluOptions", {"Alpha": "alpha"}),
    ops.Softmax: ("SoftmaxOptions", {"Beta": "beta"}),
    ops.Gather: ("GatherOptions", {"Axis": "axis", "BatchDims": "batch_dims"}),
    ops.DepthToSpace: ("DepthToSpaceOptions", {"BlockSize": "block"}),
    ops.SpaceToDepth: ("SpaceToDepthOptions", {"BlockSize": "block"}),
}


def as_builtin(node: Node) -> FileOperator:
    """Raises InvalidNode for a rounding that the format cannot say."""
    op = node.op
    require(not rounds_once(op), "it rounds once, as ONNX does, and TensorFlow Lite's operator would round differently")
    match op:
        case Weighted():
            return _weighted(node, op)
        case Pool():
            sizes: dict[str, Any] = {"FilterHeight": op.size[0], "FilterWidth": op.size[1]}
            return _operator(node, "Pool2DOptions", **_activation(op), **_window(op, any(op.padding)), **sizes)
        case _ if type(op) in _OPTIONS:
            kind, names = _OPTIONS[type(op)]
            axes = [op.axis] if isinstance(op, ops.Cumsum) else []
            return _operator(node, kind, *axes, **{field: getattr(op, name) for field, name in names.items()})
        case ops.Add() | ops.Sub() | ops.Mul() | ops.Div():
            return _operator(node, f"{op.name.title()}Options", **_activation(op))
        case Position():
            index_type = getattr(tflite.TensorType, node.output.type.dtype.upper())
            return _operator(node, f"{type(op).__name__}Options", op.axes, OutputType=index_type)
        case Reduction():
            return _operator(node, "ReducerOptions", op.axes, KeepDims=op.keep_dims)
        case ops.TopkV2():
            return _operator(node, None, op.count)
        case ops.Reshape():
            return _operator(node, None, op.shape, name="RESHAPE")
        case Resize():
            modes: dict[str, Any] = {"AlignCorners": op.align_corners, "HalfPixelCenters": op.half_pixel_centers}
            return _operator(node, f"{type(op).__name__}Options", op.size, **modes)
        case ops.Pad():
            return _pad(node, op)
        case ops.MirrorPad():
            mode = tflite.MirrorPadMode.SYMMETRIC if op.symmetric else tflite.MirrorPadMode.REFLECT
            return _operator(node, "MirrorPadOptions", list(zip(op.before, op.after, strict=True)), Mode=mode)
        case ops.Slice():
            return _strided_slice(node, op)
        case ops.DynamicSlice():
            return _operator(node, None, op.size, name="SLICE")
        case ops.Transpose():
            return _operator(node, None, op.order)
        case ops.Tile():
            return _operator(node, None, op.multiples)
        case ops.SpaceToBatchNd() | ops.BatchToSpaceNd():
            return _operator(node, None, op.block, [(0, 0)] * len(op.block))
    return _operator(node, None)


def _operator(
    node: Node, options: str | None, *more: int | Sequence[Any], name: str = "", **fields: Any
) -> FileOperator:
    """`more` are the attributes that the file has as further inputs."""
    return FileOperator(name or node.op.name, (*node.inputs, *map(_integers, more)), node.outputs, options, fields)


def _pad(node: Node, op: ops.Pad) -> FileOperator:
    pad, (data,) = _operator(node, None, list(zip(op.before, op.after, strict=True))), node.inputs
    if op.value == (data.zero_point if data.type.quantization else 0):
        return pad
    value = Tensor.constant("value", np.array([op.value], data.type.dtype), data.type.quantization)
    return replace(pad, name="PADV2", inputs=(*pad.inputs, value))


def _strided_slice(node: Node, op: ops.Slice) -> FileOperator:
    ends = [taken[-1] + (1 if taken.step > 0 else -1) for taken in op.boxes(node.inputs)[0].source]
    to_the_start = sum(1 << axis for axis, end in enumerate(ends) if end < 0)
    return _operator(node, "StridedSliceOptions", op.begin, ends, op.stride, name="STRIDED_SLICE", EndMask=to_the_start)


def _weighted(node: Node, op: Weighted) -> FileOperator:
    data, weights, bias = node.inputs
    if is_quantized(data) and bias.is_constant:
        scales = tuple(data.scale * scale for scale in weights.quantization.scales)
        bias = replace(bias, type=replace(bias.type, quantization=Quantization(scales, (0,) * len(scales), 0)))
    inputs, fields = [data, weights, bias], _activation(op)
    if isinstance(op, ops.FullyConnected):
        kind, fields = "FullyConnectedOptions", fields | {"KeepNumDims": op.keep_dims}
    elif isinstance(op, ops.TransposeConv2D):
        is_cropped = (op.padding[0] + 1, op.padding[2] + 1) != weights.shape[1:3]
        kind, fields = "TransposeConvOptions", fields | _window(op, is_cropped)
        inputs = [_integers(node.output.shape), weights, data, bias]
    else:
        assert isinstance(op, Convolution)
        kind, fields = "Conv2DOptions", fields | _window(op, any(op.padding))
        fields |= {"DilationHFactor": op.dilation[0], "DilationWFactor": op.dilation[1]}
        if isinstance(op, ops.DepthwiseConv2D):
            kind, fields["DepthMultiplier"] = "DepthwiseConv2DOptions", weights.shape[3] // data.shape[3]
    return FileOperator(op.name, inputs, node.outputs, kind, fields)


def _activation(op: Weighted | Pool | Arithmetic) -> dict[str, Any]:
    return {"FusedActivationFunction": getattr(tflite.ActivationFunctionType, op.activation.upper(), None)}


def _window(op: Convolution | Pool | ops.TransposeConv2D, is_same: bool) -> dict[str, Any]:
    padding = tflite.Padding.SAME if is_same else tflite.Padding.VALID
    return {"Padding": padding, "StrideH": op.stride[0], "StrideW": op.stride[1]}


def _integers(values: int | Sequence[Any]) -> Tensor:
    return Tensor.constant("integers", np.array(values, np.int32))
