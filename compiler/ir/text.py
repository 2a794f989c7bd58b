"""The graph as text, which prints and parses without loss. docs/passes.md has the grammar."""

import dataclasses
import json
import re
from functools import partial
from typing import Any

import msgspec
import numpy as np

from microkiln.compiler.ir.graph import Graph, Node, Operator, Port, SourceOp, State
from microkiln.compiler.ir.tensor import Array, Quantization, Tensor, TensorType
from microkiln.compiler.ir.verifier import InvalidGraph, verify
from microkiln.compiler.ops import OPERATORS
from microkiln.compiler.ops.control import Control

_WORD = re.compile(r"[\w.]+", re.ASCII)


def print_graph(graph: Graph, *, constants: bool = True) -> str:
    """Without `constants` their values are left out, and the text is for reading only."""
    labels: dict[Tensor, str] = {}
    uses: dict[str, int] = {}
    lines = [f"graph {_name(graph.name)}"]

    def declare(tensor: Tensor) -> str:
        earlier = uses[tensor.name] = uses.get(tensor.name, -1) + 1
        labels[tensor] = f"%{_name(tensor.name)}" + (f"#{earlier}" if earlier else "")
        return f"{labels[tensor]}: {tensor.type}{_quantization(tensor.type.quantization)}"

    def label(tensor: Tensor) -> str:
        if tensor not in labels:
            lines.append(f"const {declare(tensor)} = {listed(tensor.values)}")
        return labels[tensor]

    def listed(values: Array) -> str:
        return json.dumps(values.ravel().tolist()) if constants else "..."

    def alias(port: Port) -> str:
        return "" if port.name == port.tensor.name else f" as {_name(port.name)}"

    lines += [f"input {declare(port.tensor)}{alias(port)}" for port in graph.inputs]
    lines += [f"state {declare(state.before)} = {listed(state.initial)}" for state in graph.states]
    for node in graph.nodes:
        call = f"{node.op.name}({', '.join(map(label, node.inputs))})"
        attributes = {
            field.name: getattr(node.op, field.name)
            for field in dataclasses.fields(node.op)
            if getattr(node.op, field.name) != field.default
        }
        call += f" {json.dumps(attributes, default=partial(print_graph, constants=constants))}" if attributes else ""
        call += "".join(f" @{source.index}:{_name(source.name)}" for source in sorted(node.span))
        lines.append(f"{', '.join(map(declare, node.outputs))} = {call}")
    for port in graph.outputs:
        lines.append(f"output {label(port.tensor)}{alias(port)}")
    for state in graph.states:
        lines.append(f"next {label(state.before)} = {label(state.after)}")
    return "\n".join(lines) + "\n"


def _name(name: str) -> str:
    return name if _WORD.fullmatch(name) else json.dumps(name)


def _quantization(quantization: Quantization | None) -> str:
    if quantization is None:
        return ""
    # Scales are float32, so their shortest float32 spelling is exact.
    scales = [float(str(np.float32(scale))) for scale in quantization.scales]
    if quantization.axis is None:
        return f" q({scales[0]}, {quantization.zero_points[0]})"
    return f" q({scales}, {list(quantization.zero_points)}, {quantization.axis})"


def parse_graph(text: str) -> Graph:
    parser = _Parser()
    for number, line in enumerate(text.removeprefix("\ufeff").splitlines(), 1):
        try:
            parser.statement(line.strip())
        except (ValueError, TypeError, OverflowError, msgspec.ValidationError) as error:
            raise InvalidGraph(f"line {number}: {error}") from None
    ports, states = (tuple(parser.inputs), tuple(parser.outputs)), tuple(parser.states.values())
    graph = Graph(*ports, tuple(parser.nodes), parser.graph_name, states=states)
    verify(graph)
    return graph


class _Parser:
    def __init__(self) -> None:
        self.graph_name = "model"
        self.inputs: list[Port] = []
        self.outputs: list[Port] = []
        self.nodes: list[Node] = []
        self.tensors: dict[tuple[str, int], Tensor] = {}
        self.states: dict[Tensor, State] = {}
        self.rest = ""

    def statement(self, line: str) -> None:
        self.rest = line
        if not line or self.take("//"):
            return
        if self.take("graph"):
            self.graph_name = self.name()
        elif self.take("input"):
            self.inputs.append(self.port(self.declaration()))
        elif self.take("output"):
            self.outputs.append(self.port(self.reference()))
        elif self.take("const"):
            self.declaration(constant=True)
        elif self.take("state"):
            before = self.declaration()
            self.states[before] = State(before, before, self.data(before.type))
        elif self.take("next"):
            if (before := self.reference()) not in self.states:
                raise ValueError(f"%{before.name} is no state")
            self.expect("=")
            self.states[before] = dataclasses.replace(self.states[before], after=self.reference())
        else:
            self.nodes.append(self.node())
        if self.rest:
            raise ValueError(f"unexpected {self.rest[:20]!r}")

    def node(self) -> Node:
        outputs = [self.declaration()]
        while self.take(","):
            outputs.append(self.declaration())
        self.expect("=")
        name = self.name()
        if name not in OPERATORS:
            raise ValueError(f"unknown operator {name}")
        self.expect("(")
        inputs = []
        while not self.take(")"):
            inputs.append(self.reference())
            self.take(",")
        attributes = self.value() if self.rest.startswith("{") else {}
        if unknown := set(attributes) - {field.name for field in dataclasses.fields(OPERATORS[name])}:
            raise ValueError(f"{name} has no attribute {min(unknown)!r}")
        span = set()
        while self.take("@"):
            index = self.value()
            self.expect(":")
            span.add(SourceOp(int(index), self.name()))
        kind = OPERATORS[name]
        if issubclass(kind, Control):
            op: Operator = kind(**{key: parse_graph(str(text)) for key, text in attributes.items()})
        else:
            op = msgspec.convert(attributes, kind)
        return Node(op, tuple(inputs), tuple(outputs), frozenset(span))

    def declaration(self, *, constant: bool = False) -> Tensor:
        key = self.label()
        if key in self.tensors:
            raise ValueError(f"%{key[0]} is defined twice")
        self.expect(":")
        type_ = TensorType(np.dtype(self.name()).name, msgspec.convert(self.value(), tuple[int, ...]), self.scales())
        self.tensors[key] = Tensor(key[0], type_, self.data(type_) if constant else None)
        return self.tensors[key]

    def data(self, type_: TensorType) -> Array:
        self.expect("=")
        return np.array(self.value(), type_.dtype).reshape(type_.shape)

    def scales(self) -> Quantization | None:
        if not self.take("q("):
            return None
        scales = tuple(np.array(self.value(), np.float32).ravel().tolist())
        self.expect(",")
        zero_points = tuple(np.array(self.value(), np.int64).ravel().tolist())
        axis = int(self.value()) if self.take(",") else None
        self.expect(")")
        return Quantization(scales, zero_points, axis)

    def port(self, tensor: Tensor) -> Port:
        return Port(self.name() if self.take("as") else tensor.name, tensor)

    def reference(self) -> Tensor:
        key = self.label()
        if key not in self.tensors:
            raise ValueError(f"%{key[0]} is not defined")
        return self.tensors[key]

    def label(self) -> tuple[str, int]:
        self.expect("%")
        return self.name(), int(self.value()) if self.take("#") else 0

    def name(self) -> str:
        if self.rest.startswith('"'):
            return str(self.value())
        if not (word := _WORD.match(self.rest)):
            raise ValueError(f"expected a name at {self.rest[:20]!r}")
        self.take(word[0])
        return word[0]

    def value(self) -> Any:
        value, end = json.JSONDecoder().raw_decode(self.rest)
        self.rest = self.rest[end:].lstrip()
        return value

    def take(self, token: str) -> bool:
        if found := self.rest.startswith(token):
            self.rest = self.rest[len(token) :].lstrip()
        return found

    def expect(self, token: str) -> None:
        if not self.take(token):
            raise ValueError(f"expected {token!r} at {self.rest[:20]!r}")
