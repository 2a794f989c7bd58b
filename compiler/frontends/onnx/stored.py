"""The constants and the attributes of an ONNX file."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from microkiln.compiler.frontends.onnx.declared import computed_type, type_name
from microkiln.compiler.ir import limits
from microkiln.compiler.ir.tensor import Array, Tensor, TensorType
from microkiln.compiler.ir.verifier import InvalidGraph

_FOUR_BITS = "int4", "uint4"  # only QuantizeLinear and DequantizeLinear take these


class Store:
    """Gives the values of stored tensors, and the hash of all that was read."""

    def __init__(self, content: bytes, folder: Path | None) -> None:
        self.folder, self.digest = folder, hashlib.sha256(content)
        self.allowance = limits.Allowance()

    def values(self, proto: Any) -> Array:
        name = type_name(proto.data_type)
        dtype = name if name in _FOUR_BITS else computed_type(name)
        limits.require_bounded(Tensor(proto.name, TensorType(name, tuple(proto.dims))))
        try:
            if proto.data_location == onnx.TensorProto.EXTERNAL:
                proto = onnx.TensorProto(dims=proto.dims, data_type=proto.data_type, raw_data=self._external(proto))
            return np.asarray(onnx.numpy_helper.to_array(proto)).astype(dtype, copy=False)
        except (ValueError, TypeError, OverflowError):
            raise InvalidGraph(
                f"the data of a tensor of the shape {list(proto.dims)} is truncated or damaged"
            ) from None

    def counted_values(self, proto: Any) -> Array:
        """Like `values`, but charged to the allowance, since a loop may read the tensor again and again."""
        self.allowance.spend(limits.CONSTANT_BYTES, (values := self.values(proto)).nbytes)
        return values

    def attribute(self, entry: Any) -> Any:
        self.allowance.spend(limits.FIELDS, len(entry.ints) + len(entry.floats) + len(entry.strings))
        self.allowance.spend(limits.CONSTANT_BYTES, len(entry.s) + sum(map(len, entry.strings)))
        value = onnx.helper.get_attribute_value(entry)
        if entry.type == onnx.AttributeProto.TENSOR:
            return self.counted_values(value)
        if entry.type == onnx.AttributeProto.STRINGS:
            return [each.decode() for each in value]
        return value.decode() if isinstance(value, bytes) else value

    def _external(self, proto: Any) -> bytes:
        entries = {entry.key: entry.value for entry in proto.external_data}
        location = entries.get("location", "")
        where = f"tensor {proto.name!r} has its data in {location!r}"
        if self.folder is None:
            raise InvalidGraph(f"{where}, so the model must be given as a path")
        try:
            path = (self.folder / location).resolve()
            if not path.is_relative_to(self.folder.resolve()):
                raise InvalidGraph(f"{where}, which is outside the model's folder")
            if not path.is_file():
                raise InvalidGraph(f"{where}, which is not a file in the model's folder")
            with path.open("rb") as file:
                file.seek(int(entries.get("offset", 0)))
                rest, length = max(path.stat().st_size - file.tell(), 0), int(entries.get("length", -1))
                self.allowance.spend(limits.CONSTANT_BYTES, size := rest if length < 0 else min(length, rest))
                data: bytes = file.read(size)
        except (OSError, RuntimeError) as error:
            raise InvalidGraph(f"{where}, which cannot be read: {error}") from None
        self.digest.update(data)
        return data
