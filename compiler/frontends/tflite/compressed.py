"""TFLM_DECODE, whose weights are unpacked as the file is read."""

import math

import numpy as np

from microkiln.compiler.frontends.tflite.entry import Entry
from microkiln.compiler.ir.limits import CONSTANT_BYTES
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.ops.checks import require
from microkiln.compiler.ops.movement import MOVABLE

_HEADER_BYTES = 16  # the header comes before the tables
_BYTES_TO_UNPACK = 16  # the memory that unpacking takes for each value
_ONE_TABLE = 15  # stands in place of an axis, where all values share a table


def unpacked(entry: Entry) -> list[Tensor]:
    """Each output has two inputs: its indices, and the tables that they point into."""
    inputs = entry.all_inputs()
    require(len(inputs) == 2 * len(entry.outputs), "it does not have two inputs for each output")
    require(all(tensor.is_constant for tensor in inputs), "its inputs are not constant")
    stored = [tensor.values.reshape(-1).view(np.uint8) for tensor in inputs]
    entry.file.allowance.spend(CONSTANT_BYTES, _BYTES_TO_UNPACK * sum(each.type.size for each in entry.outputs))
    return list(map(_looked_up, stored[::2], stored[1::2], entry.outputs))


def _looked_up(packed: Array, described: Array, output: Tensor) -> Tensor:
    require(len(described) >= _HEADER_BYTES, "its header is cut short")
    method, version, _, _, table_version, form, length = described[:7].tolist()
    require(
        (method, version, table_version) == (0, 1, 1),
        "only compression by look-up tables is supported; give the model as it was before its compression",
    )
    type_, bits, axis, given = output.type, form & 7, form >> 4, output.type.quantization
    require(type_.dtype in MOVABLE and type_.size, f"its output is {type_}")
    require(0 < type_.size * bits <= 8 * len(packed), f"it has too few indices for {type_}")
    digits = np.unpackbits(packed, count=type_.size * bits).reshape(-1, bits)
    indices = (np.packbits(digits, 1) >> 8 - bits).reshape(type_.shape)

    tables = described[_HEADER_BYTES:]
    values = tables[: len(tables) - len(tables) % type_.element_bytes].view(type_.dtype)
    if axis == 0 and given and given.axis and len(values) == len(given.scales) * length:
        axis = given.axis  # older files name no axis, and have a table for each scale
    is_shared = axis == _ONE_TABLE or len(values) == length
    require(is_shared or axis < len(type_.shape), f"its axis {axis} is outside {type_}")
    channels = [size if at == axis and not is_shared else 1 for at, size in enumerate(type_.shape)]
    count = math.prod(channels)
    require(indices.max() < length and count * length <= len(values), "an index of it is outside its tables")
    return Tensor(output.name, type_, np.asarray(values[np.arange(count).reshape(channels) * length + indices]))
