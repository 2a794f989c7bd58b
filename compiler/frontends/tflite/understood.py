"""Refuses what no converter knows: a newer version of an operator, or an option or input that was not read."""

import re
from typing import Any

import tflite

from microkiln.compiler.frontends.tflite.entry import Entry
from microkiln.compiler.frontends.tflite.fields import changed_fields, unknown_field
from microkiln.compiler.frontends.tflite.file import enum_names
from microkiln.compiler.ops.checks import require

# The operators by their newest versions in LiteRT 2.4. The rest have only version 1.
_VERSIONS = {
    2: """COS DEPTH_TO_SPACE DIV EXP FLOOR_MOD L2_NORMALIZATION LEAKY_RELU LESS_EQUAL LOG LOG_SOFTMAX RANGE
        REDUCE_PROD SELECT_V2 SIGN SIN SPACE_TO_DEPTH SQRT SQUARED_DIFFERENCE SQUEEZE SUM""",
    3: """ARG_MAX ARG_MIN AVERAGE_POOL_2D FLOOR_DIV GELU GREATER GREATER_EQUAL LESS LOGISTIC MAX_POOL_2D MEAN
        MIRROR_PAD REDUCE_MAX REDUCE_MIN RELU RELU6 RSQRT SPLIT_V TANH TILE TOPK_V2""",
    4: """BATCH_TO_SPACE_ND MAXIMUM MINIMUM NOT_EQUAL RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2 SELECT
        SOFTMAX SPACE_TO_BATCH_ND SVDF UNIDIRECTIONAL_SEQUENCE_LSTM""",
    5: "ABS BATCH_MATMUL BROADCAST_TO EQUAL FILL PACK SPLIT SUB TRANSPOSE_CONV",
    6: "ADD DYNAMIC_UPDATE_SLICE EMBEDDING_LOOKUP GATHER_ND PAD PADV2 QUANTIZE UNPACK",
    7: "CONCATENATION DEPTHWISE_CONV_2D",
    8: "CONV_2D GATHER MUL SLICE STRIDED_SLICE",
    9: "TRANSPOSE",
    10: "CAST DEQUANTIZE",
    17: "FULLY_CONNECTED",
}
_NEWEST = {name: version for version, names in _VERSIONS.items() for name in names.split()}
_OPTION_KINDS = enum_names(tflite.BuiltinOptions)

# The options that cannot change a result in the forms that are not refused.
_IDLE = {
    "AsymmetricQuantizeInputs",  # a hybrid layer does not quantise its inputs here
    "PotScaleInt16",  # as in TensorFlow Lite Micro, one kernel serves all scales
    "ProjClip",  # a projection is refused
    # The runtimes take these from the tensors, and real files have stale ones.
    *("DepthMultiplier", "InDataType", "OutDataType", "NewShape"),
}


def require_known(name: str, entry: Entry) -> None:
    """Before its conversion, for an operator that has a converter."""
    version, newest = entry.file.operator_code(entry.table).Version(), _NEWEST.get(name, 1)
    require(version <= newest, f"its version {version} is newer than {newest}, the last that is supported")
    require((number := unknown_field(entry.table)) is None, f"it has field {number} of a newer schema")
    require(not entry.table.BuiltinOptions2Type(), "it has the options of another operator")


def require_all_read(entry: Entry) -> None:
    entry.require_inputs_read()
    if (stored := entry.table.BuiltinOptions()) is None or not (code := entry.table.BuiltinOptionsType()):
        return
    require(code in _OPTION_KINDS, f"its options are of the unknown kind {code}")
    options = getattr(tflite, _OPTION_KINDS[code])()
    options.Init(stored.Bytes, stored.Pos)
    require((number := unknown_field(options)) is None, f"its options have field {number} of a newer schema")
    for field in changed_fields(options):
        if field not in entry.read_options and field not in _IDLE:
            spelled = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", field).lower()
            require(implied := _implied(field, entry), f"its option {spelled} is not supported")
            require(getattr(options, field)() in implied, f"its option {spelled} does not fit its tensors")


def _implied(field: str, entry: Entry) -> list[Any]:
    """The values that it may have, for an option that only repeats what the tensors say."""

    def codes(*dtypes: str) -> list[Any]:
        return [getattr(tflite.TensorType, dtype.upper(), None) for dtype in dtypes]

    match field:
        case "Num" | "NumSplits":
            return [len(entry.outputs)]
        case "ValuesCount":
            return [len(entry.inputs)]
        case "OutType" | "OutputType":
            return codes(*(tensor.type.dtype for tensor in entry.outputs))
        case "QuantizedBiasType":
            return codes("int32", "int64")
    return []
