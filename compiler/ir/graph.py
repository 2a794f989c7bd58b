"""Operators, nodes and graphs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from microkiln.compiler.ir.printer import print_graph
from microkiln.compiler.ir.tensor import Array, Shape, Tensor


@dataclass(frozen=True, order=True)
class SourceOp:
    """An operator of the model file."""

    index: int
    name: str


Span = frozenset[SourceOp]


class InvalidNode(Exception):
    """An operator cannot take these tensors or attributes. The message is the reason."""


@dataclass(frozen=True)
class Operator(ABC):
    """What a node computes. A subclass is the whole declaration, and its fields are the attributes."""

    name: ClassVar[str]
    arity: ClassVar[int | None]
    is_view: ClassVar[bool] = False  # the output is the first input's bytes, unchanged
    has_reference: ClassVar[bool] = True  # `evaluate` works

    @abstractmethod
    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        """The shape rule. Raises InvalidNode."""

    @abstractmethod
    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        """Raises InvalidNode unless the element types and quantisation are ones that `evaluate` defines."""

    @abstractmethod
    def evaluate(self, node: "Node", values: Sequence[Array]) -> tuple[Array, ...]:
        """The numpy reference."""

    def macs(self, node: "Node") -> int:
        return 0

    def work(self, node: "Node") -> int:
        """A bound on the elementary steps that it takes, within a constant factor."""
        return self.macs(node) + sum(tensor.type.size for tensor in (*node.inputs, *node.outputs))


@dataclass(frozen=True, eq=False)
class Node:
    op: Operator
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    span: Span = frozenset()

    @property
    def output(self) -> Tensor:
        (only,) = self.outputs
        return only


@dataclass(frozen=True)
class Port:
    """An input or output of the model, under the name that callers know it by."""

    name: str
    tensor: Tensor


@dataclass(frozen=True, eq=False)
class State:
    """A value that lasts from run to run. Nodes read `before`, and a run leaves `after` in its place."""

    before: Tensor
    after: Tensor
    initial: Array


@dataclass(frozen=True, eq=False)
class Derivation:
    """The tensor that a pass replaced, and how to pick the new tensor's values out of that one's."""

    tensor: Tensor
    select: Callable[[Array], Array]  # it moves values or drops them, and changes none


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in an order in which they can run. Each tensor is defined once."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    nodes: tuple[Node, ...]
    name: str = "model"
    file_hash: str | None = None  # SHA-256 of the file that it was read from
    states: tuple[State, ...] = ()
    folded: Span = frozenset()  # the source operators that left no node when the file was read
    derivations: Mapping[Tensor, Derivation] = field(default_factory=dict)  # by which layers are checked across passes

    @cached_property
    def positions(self) -> Mapping[Node, int]:
        return {node: position for position, node in enumerate(self.nodes)}

    @cached_property
    def producers(self) -> Mapping[Tensor, Node]:
        return {tensor: node for node in self.nodes for tensor in node.outputs}

    @cached_property
    def tensors(self) -> frozenset[Tensor]:
        """All but the constants."""
        given = (*(port.tensor for port in self.inputs), *(state.before for state in self.states))
        return frozenset((*given, *self.producers))

    @cached_property
    def consumers(self) -> Mapping[Tensor, Sequence[Node]]:
        users: dict[Tensor, list[Node]] = {}
        for node in self.nodes:
            for tensor in dict.fromkeys(node.inputs):
                users.setdefault(tensor, []).append(node)
        return users

    @cached_property
    def results(self) -> frozenset[Tensor]:
        """What must outlast the run."""
        return frozenset([*(port.tensor for port in self.outputs), *(state.after for state in self.states)])

    @cached_property
    def operator_names(self) -> frozenset[str]:
        return frozenset(node.op.name for node in self.nodes)

    @cached_property
    def has_reference(self) -> bool:
        return all(node.op.has_reference for node in self.nodes)

    def with_results(self, replacements: Mapping[Tensor, Tensor]) -> "Graph":
        """The same nodes, with other tensors as its outputs and its states' new values."""
        outputs = tuple(replace(port, tensor=replacements.get(port.tensor, port.tensor)) for port in self.outputs)
        states = tuple(replace(state, after=replacements.get(state.after, state.after)) for state in self.states)
        return replace(self, outputs=outputs, states=states)

    def counterpart(self, tensor: Tensor, earlier: "Graph") -> tuple[Tensor, Array | None] | None:
        """The tensor of the `earlier` graph that has its values, and their flat places there unless it is that one."""
        if tensor in earlier.tensors:
            return tensor, None
        derivation = self.derivations.get(tensor)
        if not (derivation and (found := self.counterpart(derivation.tensor, earlier))):
            return None
        source, places = found
        places = np.arange(source.type.size).reshape(source.shape) if places is None else places
        return source, derivation.select(places)

    def __str__(self) -> str:
        return print_graph(self)


def joint_span(nodes: Iterable[Node]) -> Span:
    return frozenset(source for node in nodes for source in node.span)


def describe_span(span: Span) -> str:
    """For example `operator 3 (CONV_2D)`."""
    listed = ", ".join(f"{source.index} ({source.name})" for source in sorted(span))
    return f"operator{'s' if len(span) > 1 else ''} {listed}" if span else "no source operator"


def describe_node(node: Node) -> str:
    return describe_span(node.span) if node.span else node.op.name
