"""Decides whether a run's outputs are right, and if not, where they went wrong."""

import os
from collections.abc import Container, Mapping
from dataclasses import dataclass, replace

import numpy as np

from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.reference import Reference
from microkiln.compiler.tolerance import arithmetic_of, default_tolerance
from microkiln.errors import MicrokilnError
from microkiln.workflows.comparison import compare
from microkiln.workflows.diagnosis.inquiry import Inquiry
from microkiln.workflows.diagnosis.leftovers import require_repeatable
from microkiln.workflows.diagnosis.rounding import followed, rounds_floats
from microkiln.workflows.results import RunResult
from microkiln.workflows.runtimes import Runtime
from microkiln.workflows.samples import SampleSet
from microkiln.workflows.trial import Trial

_ROUNDED = (
    "Floats that are right but for their last bits were rounded the other way, which moved {:,} of the outputs' values "
    "by up to {:g}. Every layer is right for the inputs that it had."
)


@dataclass(frozen=True)
class Judge:
    trial: Trial
    given: SampleSet
    resets: Container[int]
    tolerance: float | None
    runtime: Runtime | None

    def compared(self, result: RunResult, expected: SampleSet | None, most: int) -> RunResult:
        """Without `expected`, it computes the right answers for no more than the first `most` samples."""
        graph, has_answer = self.trial.graph, bool(expected or self.runtime or self.trial.graph.has_reference)
        # Each sample finds other bytes in the arena, but only a strict comparison shows whether they mattered.
        if self.tolerance or not has_answer:
            require_repeatable(self.trial, self.given.arrays(0, 1), result.outputs)
        if not has_answer:
            return result
        wanted = expected.arrays() if expected else self._answers(min(most, len(self.given)))
        is_foreign, given = bool(expected or self.runtime), self.tolerance
        tolerances = [default_tolerance(graph, each, is_foreign) if given is None else given for each in wanted]
        max_error, mismatch = compare([each[: len(wanted[0])] for each in result.outputs], wanted, tolerances)
        notes = result.notes
        if mismatch and given is None and graph.has_reference and rounds_floats(graph):
            inputs, found = self.given.arrays(0, len(wanted[0])), [each[: len(wanted[0])] for each in result.outputs]
            answers = followed(self.trial, inputs, self.resets, found, wanted, tolerances)
            if compare(found, answers, tolerances)[1] is None:
                notes = [*notes, _ROUNDED.format(mismatch["count"], max_error)]
                mismatch = None
        return replace(
            result,
            notes=notes,
            match=mismatch is None,
            max_error=max_error,
            mismatch=mismatch,
            compared_with="expected" if expected else self.runtime.name if self.runtime else "reference",
            compared_samples=len(wanted[0]),
            tolerance=max(tolerances),
            tolerance_for=arithmetic_of(graph, is_foreign) if given is None else "given",
        )

    def explained(
        self, result: RunResult, folder: str | os.PathLike[str] | None, arguments: Mapping[str, object]
    ) -> RunResult:
        assert result.mismatch
        first = wrong = result.mismatch["sample"]
        while self.trial.graph.states and first not in self.resets:
            first -= 1
        inquiry = Inquiry(self.trial, self.given.arrays(first, wrong + 1), first, None, self.runtime)
        try:
            found = inquiry.first_difference(folder, arguments)
            # Rounding is blamed only where nothing worse is to be found.
            if isinstance(found, str) and self.tolerance is not None and arithmetic_of(self.trial.graph) != "integer":
                strict = replace(inquiry, tolerance=self.tolerance)
                found = strict.first_difference(folder, {**arguments, "tolerance": self.tolerance})
        except MicrokilnError as error:
            found = f"The search for the first layer that differs failed: {error}"
        if isinstance(found, str):
            return replace(result, notes=[*result.notes, found])
        return replace(result, first_difference=found)

    def _answers(self, count: int) -> list[Array]:
        graph = self.trial.graph
        oracle = self.runtime or Reference(graph)
        answers = [np.empty((count, *port.tensor.shape), port.tensor.type.dtype) for port in graph.outputs]
        for sample in range(count):
            self.trial.progress("Computing the reference", sample, count)
            if graph.states and sample in self.resets:
                oracle.reset()
            values = oracle.evaluate([each[0] for each in self.given.arrays(sample, sample + 1)])
            for answer, value in zip(answers, values, strict=True):
                answer[sample] = value
        return answers
