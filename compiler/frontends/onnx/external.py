"""Lists the files beside an ONNX model that hold its tensors."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx

from microkiln.compiler.frontends.onnx.file import parse
from microkiln.compiler.ir import limits


def external_files(path: Path) -> set[Path]:
    with path.open("rb") as file:
        model = parse(file.read(limits.FILE_BYTES.most))
    entries = (entry for tensor in _tensors(model) for entry in tensor.external_data)
    return {path.parent / each.value for each in entries if each.key == "location" and isinstance(each.value, str)}


def _tensors(message: Any) -> Iterator[Any]:
    """Every stored tensor, including those in attributes and subgraphs."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for each in [value] if hasattr(value, "ListFields") else value:
                yield from _tensors(each)
