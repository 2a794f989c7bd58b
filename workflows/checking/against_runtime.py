"""Compares the reference with another runtime, layer by layer, on that runtime's own inputs to each layer."""

from collections.abc import Sequence

from microkiln.compiler.ir.graph import Graph
from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.numerics.tolerance import Uncertainty
from microkiln.workflows.checking.comparison import Observation, TensorComparison
from microkiln.workflows.checking.layers import GraphCheck
from microkiln.workflows.checking.nodes import NodeCheck
from microkiln.workflows.checking.runtimes import Runtime
from microkiln.workflows.execution.probing import Values


class RuntimeCheck:
    def __init__(self, graph: Graph, runtime: Runtime) -> None:
        self._graph, self.runtime, self._layers = graph, runtime, GraphCheck(graph, NodeCheck(runtime))
        inexact = Uncertainty.of(graph.nodes, graph).inexact
        self._drifts = any(state.after in inexact for state in graph.states)
        self._evaluated = self._compared = 0  # counts of samples since the last reset
        runtime.reset()

    @property
    def values(self) -> Values:
        return self._layers.values

    def evaluate(self, inputs: Sequence[Array], is_reset: bool) -> list[Array]:
        if is_reset and self._graph.states:
            self.runtime.reset()
            self._layers.reset()
            self._evaluated = self._compared = 0
        self._inputs, self._outputs = inputs, self.runtime.evaluate(inputs)
        self._evaluated += 1
        return self._outputs

    def compare_layers(self) -> list[TensorComparison]:
        """Compares the layers of the sample that was evaluated last.

        A runtime does not show its state, so nothing is compared once that is unknown: after a sample that was left
        out, or after any sample if rounding can change the state.
        """
        if self._graph.states and self._evaluated > (1 if self._drifts else self._compared + 1):
            return []
        self._compared += 1
        outputs = {port.tensor: values for port, values in zip(self._graph.outputs, self._outputs, strict=True)}
        shown = {tensor: [Observation(tensor, values)] for tensor, values in (self.runtime.tensors() | outputs).items()}
        return self._layers.compare(self._inputs, shown)
