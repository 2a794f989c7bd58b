"""Refuses what no converter knows: a newer version of an operator, or an option or input that was not read."""

import re
from typing import Any

import tflite

from microkiln.compiler.frontends.tflite.builtins import newest_version
from microkiln.compiler.frontends.tflite.entry import Entry
from microkiln.compiler.frontends.tflite.fields import changed_fields, unknown_field
from microkiln.compiler.frontends.tflite.file import enum_names
from microkiln.compiler.ops.checks import require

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
    """Called before the conversion of an operator that has a converter."""
    version, newest = entry.file.operator_code(entry.table).Version(), newest_version(name)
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
