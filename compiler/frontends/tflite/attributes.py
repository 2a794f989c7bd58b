"""Reads an operator as its row in `builtins` describes it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import tflite

from microkiln.compiler import ops
from microkiln.compiler.frontends.operands import axis_of
from microkiln.compiler.frontends.tflite.builtins import Builtin
from microkiln.compiler.frontends.tflite.entry import Converted, Entry, fused_activation
from microkiln.compiler.ir.graph import Node, Operator
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.ops.checks import require

# From the operator that a row gives, its entry and its table of options, to the final operator and its inputs.
Completion = Callable[[Any, Entry, Any], Converted]


def with_inputs(op: Operator, entry: Entry, options: Any = None) -> Converted:
    """The completion of an operator that its row describes wholly."""
    return op, entry.all_inputs() if op.arity is None else tuple(map(entry.input, range(op.arity)))


def read_builtin(row: Builtin, entry: Entry, complete: Completion = with_inputs) -> list[Node]:
    options, outputs = _options(row, entry), tuple(entry.outputs)
    places = enumerate(row.inputs, row.op.arity or 0)
    attributes: dict[str, Any] = {name: _from_input(name, entry, index) for index, name in places}
    attributes |= {name: _from_options(each, options) for name, each in row.fields.items() if options}
    attributes.pop("padding", None)  # SAME depends on the inputs, so the completion works it out
    is_tanh = attributes.get("activation") == tflite.ActivationFunctionType.TANH
    if "activation" in attributes:
        attributes["activation"] = "none" if is_tanh else fused_activation(options)
    op, inputs = complete(row.op(**attributes), entry, options)
    if not is_tanh:
        return [Node(op, inputs, outputs)]
    # A fused TANH is no clamp, so it becomes a node of its own.
    require(outputs[0].type.dtype == "float32", "its fused activation TANH is supported only in float32")
    inner = Tensor(outputs[0].name, dataclasses.replace(outputs[0].type, shape=op.output_shapes(inputs)[0]))
    return [Node(op, inputs, (inner,)), Node(ops.Tanh(), (inner,), outputs)]


def _options(row: Builtin, entry: Entry) -> Any:
    """The runtimes take a missing table for zeros. That is accepted where zeros are the operator's defaults too."""
    options = entry.options(getattr(tflite, row.options)) if row.options else None
    defaults = (field.default for field in dataclasses.fields(row.op) if field.name in row.fields)
    require(options or all(default in (0, "none") for default in defaults), "its options are missing")
    return options


def _from_options(fields: str | tuple[str, ...], options: Any) -> Any:
    if isinstance(fields, str):
        return getattr(options, fields)()
    return tuple(getattr(options, field)() for field in fields)


def _from_input(attribute: str, entry: Entry, index: int) -> int | tuple[int, ...]:
    """The attribute's name says what it holds. In a file, an axis may count from the end."""
    rank = len(entry.input(0).shape)
    match attribute:
        case "axis":
            return axis_of(entry.integers(index, attribute, 1)[0], rank)
        case "axes":
            return tuple(sorted({axis_of(axis, rank) for axis in entry.integers(index, attribute) if rank}))
        case "order":
            return tuple(axis_of(axis, rank) for axis in entry.integers(index, attribute, rank))
        case "count":
            return entry.integers(index, attribute, 1)[0]
    return tuple(entry.integers(index, attribute, 2 if attribute == "size" else None))
