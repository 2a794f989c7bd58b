"""Runs a graph in numpy. This defines the right answer."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from microkiln.compiler.ir.graph import Graph, Node
from microkiln.compiler.ir.tensor import Array, Tensor

Evaluator = Callable[[Node, Sequence[Array]], tuple[Array, ...]]


def by_reference(node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
    with np.errstate(all="ignore"):  # infinities and NaN are answers like any other
        return node.op.evaluate(node, values)


def trace(
    graph: Graph,
    inputs: Sequence[Array],
    evaluator: Evaluator = by_reference,
    carried: Mapping[Tensor, Array] | None = None,
) -> dict[Tensor, Array]:
    """The value of every input and computed tensor, for one sample. States not `carried` have their initial values."""
    values = {port.tensor: value for port, value in zip(graph.inputs, inputs, strict=True)}
    values |= carried or {state.before: state.initial for state in graph.states}
    for node in graph.nodes:
        operands = [value_of(tensor, values) for tensor in node.inputs]
        values.update(zip(node.outputs, evaluator(node, operands), strict=True))
    return values


def evaluate(graph: Graph, inputs: Sequence[Array], evaluator: Evaluator = by_reference) -> list[Array]:
    """The outputs, for a first sample."""
    return Reference(graph, evaluator).evaluate(inputs)


class Reference:
    """Runs sample after sample, carrying the graph's states."""

    def __init__(self, graph: Graph, evaluator: Evaluator = by_reference) -> None:
        self._graph, self._evaluator = graph, evaluator
        self.reset()

    def reset(self) -> None:
        self._carried = {state.before: state.initial for state in self._graph.states}

    def trace(self, inputs: Sequence[Array]) -> dict[Tensor, Array]:
        values = trace(self._graph, inputs, self._evaluator, self._carried)
        self._carried = {state.before: value_of(state.after, values) for state in self._graph.states}
        return values

    def evaluate(self, inputs: Sequence[Array]) -> list[Array]:
        values = self.trace(inputs)
        return [value_of(port.tensor, values) for port in self._graph.outputs]


def value_of(tensor: Tensor, values: Mapping[Tensor, Array]) -> Array:
    return tensor.values if tensor.is_constant else values[tensor]
