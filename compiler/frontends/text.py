"""Reads a graph from the text that `str` makes of it. docs/passes.md has the grammar."""

import dataclasses
import json
from typing import Any

import msgspec
import numpy as np

from microkiln.compiler.ir.graph import Graph, Node, Operator, Port, SourceOp, State
from microkiln.compiler.ir.printer import WORD
from microkiln.compiler.ir.tensor import Array, Quantization, Tensor, TensorType
from microkiln.compiler.ir.verifier import InvalidGraph, verify
from microkiln.compiler.ops import OPERATORS
from microkiln.compiler.ops.control import Control


def parse_graph(text: str) -> Graph:
    parser = _Parser()
    for number, line in enumerate(text.removeprefix("\ufeff").splitlines(), 1):
        try:
            with np.errstate(over="raise"):
                parser.statement(line.strip())
        # numpy reads some names of types as Python, hence SyntaxError.
        except (ValueError, TypeError, ArithmeticError, RecursionError, SyntaxError, msgspec.ValidationError) as error:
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
        if not (word := WORD.match(self.rest)):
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
