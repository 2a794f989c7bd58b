"""Compares the values that a run shows of its layers with the reference's, for the inputs that each layer had.

The reference goes on from each value that is right but for rounding. So errors do not add up, and a float that falls on
the other side of a step does not make all that follows differ.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from microkiln.compiler.ir.graph import Graph, Node
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.lowering.program import Program
from microkiln.compiler.numerics.rounding_error import Perturbed, has_inner_rounding, is_inexact, rounding_errors
from microkiln.compiler.numerics.tolerance import TRIALS, Uncertainty, errors_of
from microkiln.compiler.reference import by_reference, value_of
from microkiln.workflows.checking.runtimes import Runtime
from microkiln.workflows.execution.probing import Values

TRIALS_AFTER_A_FAULT = 2  # since the verdict is then known


@dataclass(frozen=True)
class Sighting:
    """The values that a run showed as `tensor`. `places` are theirs in the reference's, unless they are all of it."""

    tensor: Tensor
    values: Array
    places: Array | None = None

    def part_of(self, whole: Array) -> Array:
        return whole.reshape(self.values.shape) if self.places is None else whole.ravel()[self.places]


@dataclass(frozen=True)
class TensorComparison:
    tensor: Tensor
    found: Array
    right: Array
    tolerance: Array | float = 0

    @cached_property
    def wrong(self) -> Array:
        differs = np.asarray(self.found != self.right)
        return np.asarray(errors_of(self.found, self.right) > self.tolerance) if differs.any() else differs


@dataclass(frozen=True)
class Fault:
    """A sample's first wrong tensor, as the code or else the `runtime` showed it, and what that was made of."""

    sample: int
    comparison: TensorComparison
    values: Values
    runtime: str | None = None

    @classmethod
    def among(
        cls, sample: int, comparisons: Iterable[TensorComparison], values: Values, runtime: str | None = None
    ) -> "Fault | None":
        return next((cls(sample, each, values, runtime) for each in comparisons if each.wrong.any()), None)


@dataclass
class Follower:
    """The values come from the generated code, or else from the `runtime`. Any may be off by `least`."""

    runtime: Runtime | None = None
    least: float = 0
    trials: int = TRIALS

    def compare(
        self, nodes: Iterable[Node], values: dict[Tensor, Array], shown: Mapping[Tensor, Sequence[Sighting]]
    ) -> Iterator[TensorComparison]:
        """`values` has what the nodes read, and gains what they make."""
        unseen: dict[Tensor, list[Node]] = {}  # where rounding may have moved one, the nodes since the last seen
        for node in nodes:
            values.update(zip(node.outputs, by_reference(node, _operands(node, values)), strict=True))
            chain = [*dict.fromkeys(each for tensor in node.inputs for each in unseen.get(tensor, ())), node]
            for tensor in node.outputs:
                if tensor not in shown and (len(chain) > 1 or is_inexact(node)):
                    unseen[tensor] = chain
                for sighting in shown.get(tensor, ()):
                    yield (comparison := self._compared(tensor, sighting, chain, values))
                    if comparison.wrong.any():
                        self.trials = TRIALS_AFTER_A_FAULT
                    elif comparison.found is not comparison.right:
                        values[tensor] = _with(values[tensor], sighting)

    def _compared(self, tensor: Tensor, sighting: Sighting, chain: Sequence[Node], values: Values) -> TensorComparison:
        found, right = sighting.values, sighting.part_of(values[tensor])
        if found.tobytes() == right.tobytes():
            return TensorComparison(sighting.tensor, right, right)
        errors = errors_of(found, right)
        for tolerance in self._tolerances(tensor, chain, values):
            if (errors <= (allowed := np.maximum(sighting.part_of(tolerance), self.least))).all():
                break
        return TensorComparison(sighting.tensor, found, right, allowed)

    def _tolerances(self, tensor: Tensor, chain: Sequence[Node], values: Values) -> Iterator[Array]:
        """Ever wider ones, each of which takes more work."""
        node, tolerance = chain[-1], Uncertainty.of(chain).tolerance(tensor, values[tensor])
        yield tolerance.values
        operands, is_foreign = _operands(node, values), self.runtime is not None
        errors = rounding_errors(node, operands, [values[each] for each in node.outputs], is_foreign)
        leeway = self.runtime.leeway(node, operands) if self.runtime else 0
        tolerance.widen(errors[node.outputs.index(tensor)] + leeway)
        yield tolerance.values
        for trial in range(self.trials if len(chain) > 1 or has_inner_rounding(node, is_foreign) else 0):
            perturbed, others = Perturbed(trial, is_foreign), dict(values)
            for each in chain:
                others.update(zip(each.outputs, perturbed(each, _operands(each, others)), strict=True))
            tolerance.admit(others[tensor])
            yield tolerance.values


class LayerCheck:
    """Takes sample after sample, carrying the states."""

    def __init__(self, graph: Graph, follower: Follower) -> None:
        self._graph, self._follower = graph, follower
        self.values: dict[Tensor, Array] = {}
        self.reset()

    def reset(self) -> None:
        self._carried = {state.before: state.initial for state in self._graph.states}

    def compare(self, inputs: Sequence[Array], shown: Mapping[Tensor, Sequence[Sighting]]) -> list[TensorComparison]:
        """Afterwards `values` has every tensor's, as far as they were right."""
        graph = self._graph
        self.values = {port.tensor: each for port, each in zip(graph.inputs, inputs, strict=True)} | self._carried
        comparisons = [
            TensorComparison(each.tensor, each.values, each.part_of(values))
            for tensor, values in self._carried.items()
            for each in shown.get(tensor, ())
        ]
        comparisons += self._follower.compare(graph.nodes, self.values, shown)
        self._carried = {state.before: value_of(state.after, self.values) for state in graph.states}
        return comparisons


class ProgramCheck:
    """Checks a program's layers against the graph as it was imported, so that the passes are checked too.

    A tensor that only the program has is checked against its own layer's operators.
    """

    def __init__(self, source: Graph, program: Program, least: float = 0) -> None:
        self._source, self._program, self._follower = source, program, Follower(least=least)
        self.layers = LayerCheck(source, self._follower)
        outputs = zip(program.graph.outputs, source.outputs, strict=True)
        self._counterparts: dict[Tensor, tuple[Tensor, Array | None] | None] = {
            ours.tensor: (theirs.tensor, None) for ours, theirs in outputs
        }

    def compare(self, shown: Values) -> list[TensorComparison]:
        """In the order in which the tensors were made."""
        known, own = dict[Tensor, list[Sighting]](), dict[Tensor, list[Sighting]]()
        for tensor, values in shown.items():
            if tensor not in self._counterparts:
                self._counterparts[tensor] = self._program.graph.counterpart(tensor, self._source)
            if counterpart := self._counterparts[tensor]:
                known.setdefault(counterpart[0], []).append(Sighting(tensor, values, counterpart[1]))
            else:
                own[tensor] = [Sighting(tensor, values)]
        comparisons = self.layers.compare([shown[port.tensor] for port in self._program.graph.inputs], known)
        for layer in self._program.steps if own else ():
            for tensor in (each for node in layer.region.nodes for each in node.outputs if each in own):
                if nodes := nodes_behind(tensor, layer.region.nodes, shown):
                    comparisons += self._follower.compare(nodes, dict(shown), {tensor: own[tensor]})
        order = {tensor: position for position, tensor in enumerate(shown)}
        return sorted(comparisons, key=lambda each: order[each.tensor])


def nodes_behind(tensor: Tensor, nodes: Sequence[Node], known: Values) -> list[Node]:
    """Those that make it of what is known, or none if that is not enough."""
    needed, found = {tensor}, list[Node]()
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            needed = needed.difference(node.outputs) | {t for t in node.inputs if not (t.is_constant or t in known)}
            found.append(node)
    return [] if needed else found[::-1]


def _operands(node: Node, values: Values) -> list[Array]:
    return [value_of(tensor, values) for tensor in node.inputs]


def _with(whole: Array, sighting: Sighting) -> Array:
    if sighting.places is None:
        return sighting.values.reshape(whole.shape)
    changed = whole.flatten()
    changed[sighting.places] = sighting.values
    return changed.reshape(whole.shape)
