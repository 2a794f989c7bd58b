"""How a .tflite file stores each built-in operator. The reader and the writer of such files share these rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from microkiln.compiler import ops
from microkiln.compiler.ir.graph import Operator


@dataclass(frozen=True)
class Builtin:
    """The attributes `activation` and `padding` are stored as the schema's codes, and all others as they are.

    Options are spelt as the accessors of the `tflite` package, such as `StrideH`.
    """

    op: type[Operator]
    version: int  # the newest that is supported, which is that of LiteRT 2.4
    options: str | None  # the schema's name for its table of options
    inputs: tuple[str, ...]  # the attributes that are stored as constant inputs, after the operator's own
    fields: Mapping[str, str | tuple[str, ...]]  # for each other attribute its option, or an option for each part


def _row(
    op: type[Operator],
    version: int = 1,
    options: str | None = None,
    /,
    inputs: tuple[str, ...] = (),
    **fields: str | tuple[str, ...],
) -> Builtin:
    return Builtin(op, version, options, inputs, fields)


_Fields = dict[str, Any]
_FUSED: _Fields = {"activation": "FusedActivationFunction"}
_WINDOW: _Fields = {**_FUSED, "padding": "Padding", "stride": ("StrideH", "StrideW")}
_CONVOLUTION: _Fields = {**_WINDOW, "dilation": ("DilationHFactor", "DilationWFactor")}
_POOL: _Fields = {**_WINDOW, "size": ("FilterHeight", "FilterWidth")}
_REDUCER: _Fields = {"inputs": ("axes",), "keep_dims": "KeepDims"}
_RESIZE: _Fields = {"inputs": ("size",), "align_corners": "AlignCorners", "half_pixel_centers": "HalfPixelCenters"}

_ROWS = (
    _row(ops.Abs, 5),
    _row(ops.Add, 6, "AddOptions", **_FUSED),
    _row(ops.AddN),
    _row(ops.ArgMax, 3, "ArgMaxOptions", inputs=("axes",)),
    _row(ops.ArgMin, 3, "ArgMinOptions", inputs=("axes",)),
    _row(ops.AveragePool2D, 3, "Pool2DOptions", **_POOL),
    _row(ops.BatchMatmul, 5, "BatchMatMulOptions", transpose_first="AdjX", transpose_second="AdjY"),
    _row(ops.Cast, 10),
    _row(ops.Ceil),
    _row(ops.Concatenation, 7, "ConcatenationOptions", axis="Axis"),
    _row(ops.Conv2D, 8, "Conv2DOptions", **_CONVOLUTION),
    _row(ops.Cos, 2),
    _row(ops.Cumsum, 1, "CumsumOptions", inputs=("axis",), exclusive="Exclusive", reverse="Reverse"),
    _row(ops.DepthToSpace, 2, "DepthToSpaceOptions", block="BlockSize"),
    _row(ops.DepthwiseConv2D, 7, "DepthwiseConv2DOptions", **_CONVOLUTION),
    _row(ops.Dequantize, 10),
    _row(ops.Div, 2, "DivOptions", **_FUSED),
    _row(ops.DynamicUpdateSlice, 6),
    _row(ops.Elu),
    _row(ops.Equal, 5),
    _row(ops.Exp, 2),
    _row(ops.Floor),
    _row(ops.FloorDiv, 3),
    _row(ops.FloorMod, 2),
    _row(ops.FullyConnected, 17, "FullyConnectedOptions", **_FUSED, keep_dims="KeepNumDims"),
    _row(ops.Gather, 8, "GatherOptions", axis="Axis", batch_dims="BatchDims"),
    _row(ops.GatherNd, 6),
    _row(ops.Gelu, 3, "GeluOptions", approximate="Approximate"),
    _row(ops.Greater, 3),
    _row(ops.GreaterEqual, 3),
    _row(ops.HardSwish),
    _row(ops.L2Normalization, 2, "L2NormOptions"),
    _row(ops.L2Pool2D, 1, "Pool2DOptions", **_POOL),
    _row(ops.LeakyRelu, 2, "LeakyReluOptions", alpha="Alpha"),
    _row(ops.Less, 3),
    _row(ops.LessEqual, 2),
    _row(ops.Log, 2),
    _row(ops.LogSoftmax, 2),
    _row(ops.LogicalAnd),
    _row(ops.LogicalNot),
    _row(ops.LogicalOr),
    _row(ops.Logistic, 3),
    _row(ops.MaxPool2D, 3, "Pool2DOptions", **_POOL),
    _row(ops.Maximum, 4),
    _row(ops.Mean, 3, "ReducerOptions", **_REDUCER),
    _row(ops.Minimum, 4),
    _row(ops.Mul, 8, "MulOptions", **_FUSED),
    _row(ops.Neg),
    _row(ops.NotEqual, 4),
    _row(ops.Pow),
    _row(ops.Prelu),
    _row(ops.Quantize, 6),
    _row(ops.ReduceAll, 1, "ReducerOptions", **_REDUCER),
    _row(ops.ReduceAny, 1, "ReducerOptions", **_REDUCER),
    _row(ops.ReduceMax, 3, "ReducerOptions", **_REDUCER),
    _row(ops.ReduceMin, 3, "ReducerOptions", **_REDUCER),
    _row(ops.ReduceProd, 2, "ReducerOptions", **_REDUCER),
    _row(ops.Relu, 3),
    _row(ops.Relu0To1),
    _row(ops.Relu6, 3),
    _row(ops.ReluN1To1),
    _row(ops.ResizeBilinear, 4, "ResizeBilinearOptions", **_RESIZE),
    _row(ops.ResizeNearestNeighbor, 4, "ResizeNearestNeighborOptions", **_RESIZE),
    _row(ops.Round),
    _row(ops.Rsqrt, 3),
    _row(ops.SelectV2, 2),
    _row(ops.Sin, 2),
    _row(ops.Softmax, 4, "SoftmaxOptions", beta="Beta"),
    _row(ops.SpaceToDepth, 2, "SpaceToDepthOptions", block="BlockSize"),
    _row(ops.Sqrt, 2),
    _row(ops.Square),
    _row(ops.SquaredDifference, 2),
    _row(ops.Sub, 5, "SubOptions", **_FUSED),
    _row(ops.Sum, 2, "ReducerOptions", **_REDUCER),
    _row(ops.Tanh, 3),
    _row(ops.Tile, 3, inputs=("multiples",)),
    _row(ops.TopkV2, 3, inputs=("count",)),
    _row(ops.Transpose, 9, inputs=("order",)),
    _row(ops.TransposeConv2D, 5, "TransposeConvOptions", **_WINDOW),
)
BUILTINS = {row.op.name: row for row in _ROWS}

# The newest versions of the operators that have a converter and no row. The rest of those have only version 1.
_OTHER_VERSIONS = {
    **dict.fromkeys(["RANGE", "SIGN", "SQUEEZE"], 2),
    **dict.fromkeys(["MIRROR_PAD", "SPLIT_V"], 3),
    **dict.fromkeys(
        ["BATCH_TO_SPACE_ND", "REVERSE_V2", "SELECT", "SPACE_TO_BATCH_ND", "SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM"], 4
    ),
    **dict.fromkeys(["BROADCAST_TO", "FILL", "PACK", "SPLIT"], 5),
    **dict.fromkeys(["EMBEDDING_LOOKUP", "PAD", "PADV2", "UNPACK"], 6),
    **dict.fromkeys(["SLICE", "STRIDED_SLICE"], 8),
}


def newest_version(name: str) -> int:
    return BUILTINS[name].version if name in BUILTINS else _OTHER_VERSIONS.get(name, 1)
