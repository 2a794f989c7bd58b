"""Compares a model's outputs with their right answers."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace

import numpy as np

from microkiln.compiler.ir.graph import Graph
from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.numerics.rounding_error import Perturbed
from microkiln.compiler.numerics.tolerance import TRIALS, Tolerance, Uncertainty, errors_of
from microkiln.compiler.reference import Evaluator, Reference, by_reference
from microkiln.errors import CheckFailed
from microkiln.workflows.checking.comparison import TensorComparison
from microkiln.workflows.checking.nodes import TRIALS_ONCE_WRONG
from microkiln.workflows.results import Mismatch


def largest_error(found: Array, expected: Array) -> float:
    """The result is finite, as JSON requires, and an int for integer arrays."""
    largest = min(float(errors_of(found, expected).max(initial=0)), float(np.finfo(float).max))
    return largest if found.dtype.kind == "f" else int(largest)


class OutputCheck:
    """The reference's outputs for any sample, and how far rounding can move them. Ask for the samples in order."""

    def __init__(
        self, graph: Graph, inputs: Callable[[int], Sequence[Array]], resets: Container[int], is_foreign: bool
    ) -> None:
        self._graph, self._inputs, self._resets, self._is_foreign = graph, inputs, resets, is_foreign
        self._uncertainty = Uncertainty.of(graph.nodes, graph)
        # For each perturbed run, its reference and the sample that it takes next.
        self._runs: dict[int | None, tuple[Reference, int]] = {}

    def exact(self, sample: int) -> list[Array]:
        return self._outputs(None, sample)

    def within(
        self, found: Sequence[Array], wanted: Sequence[Array], tolerances: Sequence[Array | float]
    ) -> list[TensorComparison]:
        return list(map(TensorComparison, (port.tensor for port in self._graph.outputs), found, wanted, tolerances))

    def within_rounding(
        self, sample: int, found: Sequence[Array], wanted: Sequence[Array], is_decided: bool
    ) -> list[TensorComparison]:
        """Widens the tolerances with perturbed runs of the reference, until no value is beyond them."""
        tensors = [port.tensor for port in self._graph.outputs]

        def compared(tolerances: Sequence[Tolerance]) -> list[TensorComparison]:
            return self.within(found, wanted, [each.values for each in tolerances])

        comparisons = compared(list(map(self._uncertainty.tolerance, tensors, wanted)))
        is_open = self._graph.has_reference and not self._uncertainty.inexact.isdisjoint(tensors)
        if not (is_open and any(each.wrong.any() for each in comparisons)):
            return comparisons
        tolerances = list(map(self._uncertainty.tolerance, tensors, self.exact(sample)))
        for trial in range(TRIALS_ONCE_WRONG if is_decided else TRIALS):
            try:
                outputs = self._outputs(trial, sample)
            except CheckFailed:  # it rounded an index out of range
                continue
            for tolerance, values in zip(tolerances, outputs, strict=True):
                tolerance.admit(values)
            comparisons = compared(tolerances)
            if not any(each.wrong.any() for each in comparisons):
                break
        return comparisons

    def _outputs(self, trial: int | None, sample: int) -> list[Array]:
        """A model with a state first catches up on the samples since the last reset."""
        evaluator: Evaluator = by_reference if trial is None else Perturbed(trial, self._is_foreign)
        reference, following = self._runs.get(trial, (Reference(self._graph, evaluator), 0))
        first = sample
        while self._graph.states and first > following and first not in self._resets:
            first -= 1
        for each in range(first, sample + 1):
            if each in self._resets:
                reference.reset()
            outputs = reference.evaluate(self._inputs(each))
        if self._graph.states:
            self._runs[trial] = reference, sample + 1
        return outputs


@dataclass
class OutputTotals:
    """Sums up the comparisons of all the samples' outputs."""

    samples: int = 0  # counts those in which every output had a finite value to compare with
    not_finite: int = 0
    rounded_otherwise: int = 0  # integers that differ only since an earlier value was rounded the other way
    max_error: float = 0
    tolerance: float = 0  # the largest that any value was allowed
    mismatch: Mismatch | None = None

    def add(self, sample: int, comparisons: Sequence[TensorComparison]) -> None:
        finite = [np.isfinite(each.right) for each in comparisons]
        self.samples += all(each.any() for each in finite)
        self.not_finite += sum(each.size - int(each.sum()) for each in finite)
        for output, each in enumerate(comparisons):
            self.tolerance = max(self.tolerance, float(np.max(each.tolerance)))
            if each.found.tobytes() == each.right.tobytes():
                continue
            self.max_error = max(self.max_error, largest_error(each.found, each.right))
            if each.wrong.any():
                index = np.unravel_index(each.wrong.argmax(), each.wrong.shape)
                self.mismatch = self.mismatch or Mismatch(
                    output=output,
                    sample=sample,
                    index=list(map(int, index)),
                    found=each.found[index].item(),
                    expected=each.right[index].item(),
                    count=0,
                )
                self.mismatch["count"] += int(each.wrong.sum())

    def excuse_rounding(
        self, comparisons: Sequence[TensorComparison], made: Sequence[TensorComparison | None]
    ) -> list[TensorComparison]:
        """Accepts any difference in the outputs that a layer `made`.

        Call it only if every layer was right for its own inputs, so that rounding alone has moved the outputs.
        """
        excused = []
        for each, layer in zip(comparisons, made, strict=True):
            if layer and each.wrong.any():
                if not (is_finite := np.isfinite(each.found) & np.isfinite(each.right)).all():  # such as from 0 / 0
                    each = replace(each, right=np.where(is_finite, each.right, each.found))
                self.rounded_otherwise += int(each.wrong.sum()) * (each.found.dtype.kind != "f")
                each = replace(each, tolerance=np.maximum(each.tolerance, errors_of(each.found, each.right)))
            excused.append(each)
        return excused
