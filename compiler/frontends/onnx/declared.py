"""The types and shapes that an ONNX file declares."""

import math
from typing import Any

import numpy as np
import onnx

from microkiln.compiler.ir import limits
from microkiln.compiler.ir.graph import InvalidNode
from microkiln.compiler.ir.tensor import Shape, Tensor, TensorType
from microkiln.compiler.ir.verifier import InvalidGraph
from microkiln.compiler.ops.builder import MAX_VALUES
from microkiln.compiler.ops.movement import MOVABLE

_WIDENED = {"float16": "float32", "bfloat16": "float32", "float64": "float32"}


def type_name(code: int) -> str:
    try:
        return str(np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code)).name)
    except KeyError:
        return f"type {code}"


def is_widened(code: int) -> bool:
    """Whether we hold such values as float32, though the file does not."""
    return type_name(code) in _WIDENED


def computed_type(name: str) -> str:
    """The type that we hold such values in."""
    if (name := _WIDENED.get(name, name)) not in MOVABLE:
        raise InvalidNode(f"the type {name} is not supported")
    return name


def sizes_of(declared: Any) -> Shape:
    """The declared shape, with 0 for each open axis."""
    limits.RANK.require(len(axes := declared.tensor_type.shape.dim))
    return tuple(max(axis.dim_value, 0) for axis in axes)


def fixed_shape(entry: Any) -> Shape:
    """An input's shape, with 1 for an open batch axis: the first axis, or one with "batch" in its name."""
    declared, sizes = entry.type.tensor_type, sizes_of(entry.type)
    labels = [str(size or axis.dim_param or "?") for axis, size in zip(declared.shape.dim, sizes, strict=True)]
    is_open = any(not size and "batch" not in label.lower() for size, label in zip(sizes[1:], labels[1:], strict=True))
    if is_open or not declared.HasField("shape"):
        shown = f"[{', '.join(labels)}]"
        raise InvalidGraph(f"input {entry.name!r} has the open shape {shown}; give it one with --input-shapes")
    return tuple(size or 1 for size in sizes)


def require_tensor(entry: Any) -> None:
    if (kind := entry.type.WhichOneof("value")) not in (None, "tensor_type"):
        raise InvalidGraph(f"its input or output {entry.name!r} is a {kind}, which is not supported")


def require_type(entry: Any, dtype: str) -> None:
    """Checks an output's declared type against the computed one."""
    require_tensor(entry)
    said = type_name(code) if (code := entry.type.tensor_type.elem_type) else dtype
    if said not in MOVABLE:
        raise InvalidGraph(f"its output {entry.name!r} is {said}, which is not supported")
    if said != dtype:
        raise InvalidGraph(f"its output {entry.name!r} is declared as {said}, but its operators make {dtype}")


def require_shape(entry: Any, shape: Shape, *, has_open_batch: bool, is_resized: bool) -> None:
    """Checks an output's declared shape. Exporters often declare their example's sizes, which other inputs outdate."""
    declared = sizes_of(entry.type)

    def fits(said: int, found: int) -> bool:
        return said in (0, found) or is_resized or (has_open_batch and found > 0 and said % found == 0)

    if declared and not (len(declared) == len(shape) and all(map(fits, declared, shape))):
        shown = ", ".join(str(size or "?") for size in declared)
        raise InvalidGraph(f"its output {entry.name!r} is declared as [{shown}], but its operators make {list(shape)}")


def tensor_of(name: str, declared: Any) -> Tensor | None:
    """A tensor of the declared type, or None unless its whole shape is known."""
    if declared is None or not declared.tensor_type.HasField("shape"):
        return None
    type_ = TensorType(type_name(declared.tensor_type.elem_type), sizes_of(declared))
    return Tensor(name, type_) if 0 < math.prod(type_.shape) <= MAX_VALUES else None
