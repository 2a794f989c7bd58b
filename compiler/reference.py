"""Runs a graph in numpy. This defines the right answer."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from microkiln.compiler.ir.graph import Graph, Node
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.ops.indexing import Indexed
from microkiln.compiler.ops.logic import Cast, SelectV2
from microkiln.compiler.ops.movement import Movement
from microkiln.compiler.ops.rearrange import Rearrangement

Evaluator = Callable[[Node, Sequence[Array]], tuple[Array, ...]]
_PASSING = Movement, Rearrangement, Cast, SelectV2  # Keras's Embedding chooses between an index and its wrapped form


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


def seeded_inputs(graph: Graph, samples: int, seed: int) -> list[Array]:
    """Noise over each input's whole range, with a leading axis of samples. An index stays inside what it indexes."""
    generator = np.random.default_rng(seed)

    def noise(tensor: Tensor) -> Array:
        dtype, shape = np.dtype(tensor.type.dtype), (samples, *tensor.shape)
        if dtype.kind == "b":
            return generator.integers(0, 2, shape).astype(dtype)
        if (count := min(_index_counts(graph, tensor), default=None)) is not None:
            end = min(count, np.iinfo(dtype).max) if dtype.kind in "iu" else count
            return generator.integers(0, end, shape).astype(dtype)
        if dtype.kind in "iu":
            return generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
        return generator.standard_normal(shape).astype(dtype)

    return [noise(port.tensor) for port in graph.inputs]


def _index_counts(graph: Graph, tensor: Tensor) -> Iterator[int]:
    """The sizes of the axes that it indexes, as it is or once it has been moved, cast or chosen."""
    pending, seen = [tensor], {tensor}
    while pending:
        for node in graph.consumers.get(index := pending.pop(), ()):
            if isinstance(node.op, Indexed) and node.inputs[1] is index:
                yield from (each.stop for each in node.op.bounds(node.inputs))
            elif (node.op.is_view or isinstance(node.op, _PASSING)) and node.output not in seen:
                pending.append(node.output)
                seen.add(node.output)
