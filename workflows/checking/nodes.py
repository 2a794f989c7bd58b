"""Compares the values that a run shows with the reference's, node by node, for the inputs that each node had.

Where a value is right but for rounding, the reference goes on from that value. So errors do not add up, and a float
that is quantised to the neighbouring integer does not make everything after it differ.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.numerics.rounding_error import Perturbed, has_inner_rounding, is_inexact, rounding_errors
from microkiln.compiler.numerics.tolerance import TRIALS, Uncertainty, errors_of
from microkiln.compiler.reference import by_reference, value_of
from microkiln.workflows.checking.comparison import Observation, TensorComparison
from microkiln.workflows.checking.runtimes import Runtime
from microkiln.workflows.execution.probing import Values

TRIALS_ONCE_WRONG = 2  # fewer perturbed runs will do once the verdict is known


@dataclass
class NodeCheck:
    """Checks values from the generated code, or else from the `runtime`."""

    runtime: Runtime | None = None
    min_tolerance: float = 0
    trials: int = TRIALS

    def compare(
        self, nodes: Iterable[Node], values: dict[Tensor, Array], shown: Mapping[Tensor, Sequence[Observation]]
    ) -> Iterator[TensorComparison]:
        """`values` must hold the nodes' inputs, and their outputs are added to it."""
        # For each inexact tensor that was not shown, the nodes since the last one that was.
        unseen: dict[Tensor, list[Node]] = {}
        for node in nodes:
            values.update(zip(node.outputs, by_reference(node, _operands(node, values)), strict=True))
            chain = [*dict.fromkeys(each for tensor in node.inputs for each in unseen.get(tensor, ())), node]
            for tensor in node.outputs:
                if tensor not in shown and (len(chain) > 1 or is_inexact(node)):
                    unseen[tensor] = chain
                for observation in shown.get(tensor, ()):
                    yield (comparison := self._compared(tensor, observation, chain, values))
                    if comparison.wrong.any():
                        self.trials = TRIALS_ONCE_WRONG
                    elif comparison.found is not comparison.right:
                        values[tensor] = _patched(values[tensor], observation)

    def _compared(
        self, tensor: Tensor, observation: Observation, chain: Sequence[Node], values: Values
    ) -> TensorComparison:
        found, right = observation.values, observation.part_of(values[tensor])
        if found.tobytes() == right.tobytes():
            return TensorComparison(observation.tensor, right, right)
        errors = errors_of(found, right)
        for tolerance in self._tolerances(tensor, chain, values):
            if (errors <= (allowed := np.maximum(observation.part_of(tolerance), self.min_tolerance))).all():
                break
        return TensorComparison(observation.tensor, found, right, allowed)

    def _tolerances(self, tensor: Tensor, chain: Sequence[Node], values: Values) -> Iterator[Array]:
        """Yields ever wider tolerances, each of which takes more work to find."""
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


def nodes_behind(tensor: Tensor, nodes: Sequence[Node], known: Values) -> list[Node]:
    """The nodes that compute `tensor` from the known values, or none if those are not enough."""
    needed, found = {tensor}, list[Node]()
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            needed = needed.difference(node.outputs) | {t for t in node.inputs if not (t.is_constant or t in known)}
            found.append(node)
    return [] if needed else found[::-1]


def _operands(node: Node, values: Values) -> list[Array]:
    return [value_of(tensor, values) for tensor in node.inputs]


def _patched(whole: Array, observation: Observation) -> Array:
    if observation.indices is None:
        return observation.values.reshape(whole.shape)
    changed = whole.flatten()
    changed[observation.indices] = observation.values
    return changed.reshape(whole.shape)
