"""A piece of the graph that one backend compiles as one kernel."""

import hashlib
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

from microkiln.compiler.interface.cost import DEFAULT_GOAL
from microkiln.compiler.ir.graph import Graph, Node, Port, Span, joint_span
from microkiln.compiler.ir.printer import print_graph
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.patterns import Refused

VIEW = "view"  # the target of a region that needs no code


@dataclass(frozen=True)
class Part:
    """One match of a pattern."""

    pattern: str
    span: Span
    refusals: tuple[Refused, ...] = ()  # why patterns of higher priority did not take it


@dataclass(frozen=True, eq=False)
class Region:
    nodes: tuple[Node, ...]  # in an order in which they can run
    outputs: tuple[Tensor, ...]  # more than one only where an operator has several, or matches were merged
    backend: str | None = None  # None for a view, which needs no code
    parts: tuple[Part, ...] = ()
    spent: frozenset[Tensor] = frozenset()  # the inputs that a `Schedule` may place in its block, and write over
    optimize: str = DEFAULT_GOAL  # the goal that its kernel is to favour: balanced, speed, ram or flash

    @property
    def root(self) -> Node:
        return self.nodes[-1]

    @property
    def output(self) -> Tensor:
        """The first output, where there are several."""
        return self.outputs[0]

    @property
    def pattern(self) -> str:
        """The name of the pattern that matched. Those of merged matches are joined by +."""
        return "+".join(part.pattern for part in self.parts)

    @property
    def span(self) -> Span:
        return joint_span(self.nodes)

    @property
    def refusals(self) -> tuple[Refused, ...]:
        return tuple(refusal for part in self.parts for refusal in part.refusals)

    @cached_property
    def inputs(self) -> tuple[Tensor, ...]:
        """What it reads from outside, constants too, each once and in the order of first use."""
        inner = {tensor for node in self.nodes for tensor in node.outputs}
        return tuple(dict.fromkeys(tensor for node in self.nodes for tensor in node.inputs if tensor not in inner))

    @cached_property
    def graph(self) -> Graph:
        inputs = tuple(Port(tensor.name, tensor) for tensor in self.inputs if not tensor.is_constant)
        outputs = tuple(Port(tensor.name, tensor) for tensor in self.outputs)
        return Graph(inputs, outputs, self.nodes, self.backend or VIEW)

    @cached_property
    def structure(self) -> Hashable:
        """Equal for regions that differ only in names and spans."""
        tensors = [*self.inputs, *(tensor for node in self.nodes for tensor in node.outputs)]
        numbers = {tensor: number for number, tensor in enumerate(tensors)}
        return (
            self.pattern,
            self.optimize,
            tuple((node.op, tuple(numbers[tensor] for tensor in node.inputs)) for node in self.nodes),
            tuple(numbers[tensor] for tensor in self.outputs),
            frozenset(numbers[tensor] for tensor in self.spent),
            tuple((t.type, t.is_constant and hashlib.sha256(t.values.tobytes()).digest()) for t in tensors),
        )

    def __str__(self) -> str:
        return print_graph(self.graph, constants=False)
