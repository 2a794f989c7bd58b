"""Parses an ONNX file and inlines its functions. Either can make gigabytes of a few bytes, so it measures first."""

from collections.abc import Iterator, Mapping
from typing import Any

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from microkiln.compiler.ir import limits
from microkiln.compiler.ir.verifier import InvalidGraph

_VARINT, _LENGTH = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}  # by wire type
# How many bytes of a packed list count as a field. A tensor's values never become Python's numbers.
_BYTES_PER_FIELD = {"dims": 1, "ints": 1, "floats": 4, "int32_data": 16, "int64_data": 16, "uint64_data": 16}

# The attributes of a function's call, each with those that it may in turn refer to.
_Bindings = Mapping[str, tuple[Any, "_Bindings"]]


def parse(content: bytes) -> Any:
    _count_fields(content, onnx.ModelProto.DESCRIPTOR, limits.Allowance())
    try:
        model = onnx.load_model_from_string(content)
        limits.PORTS.require(len(inputs_of(model.graph)) + len(model.graph.output))
        _prepare_calls(model)
        return onnx.inliner.inline_local_functions(model) if model.functions else model
    except (DecodeError, RuntimeError, ValueError, onnx.checker.ValidationError):
        raise InvalidGraph("not an ONNX model, or one that is truncated or damaged") from None


def inputs_of(graph: Any) -> list[Any]:
    """The true inputs. Old files list their constants among the inputs too."""
    stored = {proto.name for proto in graph.initializer}
    return [entry for entry in graph.input if entry.name not in stored]


def kind_of(node: Any) -> str:
    return f"{domain_of(node)}.{node.op_type}" if domain_of(node) else str(node.op_type)


def read_names(graph: Any) -> Iterator[str]:
    """The names of the tensors that something reads. protobuf gives bytes for a name that is not UTF-8."""
    if not all(isinstance(entry.name, str) for entry in (*graph.input, *graph.output, *graph.initializer)):
        raise InvalidGraph("the name of a tensor is not UTF-8")
    if graph.sparse_initializer:
        raise InvalidGraph(f"its constant {graph.sparse_initializer[0].values.name!r} is sparse; store it dense")
    yield from (entry.name for entry in graph.output)
    for node in graph.node:
        if not all(isinstance(name, str) for name in (node.op_type, node.domain, *node.output)):
            raise InvalidGraph("the name of a node's operator or output is not UTF-8")
        yield from node.input
        yield from (name for entry in node.attribute if entry.HasField("g") for name in read_names(entry.g))


def domain_of(proto: Any) -> Any:
    return "" if proto.domain == "ai.onnx" else proto.domain


def _prepare_calls(model: Any) -> None:
    """Measures what inlining would make, and completes each call for it."""
    functions = {(domain_of(each), each.name, each.overload): each for each in model.functions}
    allowance = limits.Allowance()
    pending: list[tuple[Any, _Bindings, int]] = [(model.graph, {}, 0)]

    def copy(proto: Any) -> None:
        allowance.spend(limits.CONSTANT_BYTES, len(content := proto.SerializeToString()))
        _count_fields(content, proto.DESCRIPTOR, allowance)

    while pending:
        graph, bindings, depth = pending.pop()
        limits.DEPTH.require(depth)
        allowance.spend(limits.OPERATORS, len(graph.node))
        for node in graph.node:
            allowance.spend(limits.OPERANDS, len(node.input) + len(node.output))
            given = {each.name: (each, bindings) for each in node.attribute}
            for each in (each for each in node.attribute if each.ref_attr_name in bindings):
                given[each.name] = bindings[each.ref_attr_name]
                copy(given[each.name][0])
            for entry, outer in given.values():
                pending += [(inner, outer, depth + 1) for inner in (entry.g, *entry.graphs) if inner.node]
            if called := functions.get((domain_of(node), node.op_type, node.overload)):
                copy(called)
                pending.append((called, {each.name: (each, {}) for each in called.attribute_proto} | given, depth + 1))
                _complete_call(node, called, given)
                if other := _opsets(called) - _opsets(model):
                    own = max(_opsets(model), default=0)
                    raise InvalidGraph(
                        f"its function {called.name!r} is of opset {max(other)}, and the model of opset {own}"
                    )


def _complete_call(node: Any, called: Any, given: _Bindings) -> None:
    """The inliner drops an attribute that a call leaves to the function's default."""
    for default in called.attribute_proto:
        if default.name not in given:
            node.attribute.append(default)
        elif given[default.name][0].ref_attr_name:
            raise InvalidGraph(f"its function {called.name!r} gets {default.name!r} from a caller that lacks it")


def _opsets(proto: Any) -> set[int]:
    return {entry.version for entry in proto.opset_import if not domain_of(entry)}


def _count_fields(content: bytes, descriptor: Any, allowance: limits.Allowance) -> None:
    """Charges the allowance for each field, without parsing. Damage is left for the parser to report."""
    pending, count = [(0, len(content), descriptor.fields_by_number)], 0
    while pending:
        at, end, fields = pending.pop()
        while at < end and count <= limits.FIELDS.most:
            tag, at = _varint(content, at)
            value, at = _varint(content, at) if tag & 7 in (_VARINT, _LENGTH) else (0, at)
            size = min(value, end - at) if tag & 7 == _LENGTH else _FIXED_BYTES.get(tag & 7, 0)
            if size > 0 and tag & 7 == _LENGTH and (field := fields.get(tag >> 3)):
                if field.message_type:
                    pending.append((at, at + size, field.message_type.fields_by_number))
                elif field.name in _BYTES_PER_FIELD:
                    count += size // _BYTES_PER_FIELD[field.name]
            at, count = at + max(size, 0), count + 1
    allowance.spend(limits.FIELDS, count)


def _varint(content: bytes, at: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(content[at : at + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    return value, at + 10
