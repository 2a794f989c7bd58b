"""Decides whether a run is right, and if not, where it went wrong."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from microkiln.compiler.ir.graph import Node, describe_node
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.numerics.tolerance import arithmetic_of
from microkiln.compiler.ops import If
from microkiln.compiler.reference import value_of
from microkiln.errors import CheckFailed, MicrokilnError
from microkiln.workflows.checking.against_runtime import RuntimeCheck
from microkiln.workflows.checking.first_difference import Inquiry
from microkiln.workflows.checking.layers import Fault, ProgramCheck, TensorComparison
from microkiln.workflows.checking.outputs import Answers, Tally
from microkiln.workflows.checking.reproduction import Reproducer
from microkiln.workflows.checking.runtimes import Runtime
from microkiln.workflows.checking.uninitialized import require_repeatable
from microkiln.workflows.execution.probing import Values, Watch
from microkiln.workflows.execution.runner import Runner
from microkiln.workflows.results import RunResult
from microkiln.workflows.samples.for_run import RunSamples
from microkiln.workflows.wording import counted

_FEW = 3  # samples, whose layers are compared where the outputs' answers come from elsewhere
_ROUNDED = (
    "Values that are right but for their last bits were rounded the other way, which moved {:,} of the outputs' values "
    "by up to {:g}. Every layer is right for the inputs that it had."
)


@dataclass
class Judge:
    """It compares the layers while the samples run, through `watch`, and the outputs afterwards.

    Without `expected`, it computes the right answers for no more than the first `most` samples.
    """

    runner: Runner
    samples: RunSamples
    runtime: Runtime | None
    tolerance: float | None
    most: int

    _fault: Fault | None = field(init=False, default=None)
    _error: CheckFailed | None = field(init=False, default=None)
    # By sample, where every layer was right: the outputs as the layers made them.
    _made: dict[int, list[TensorComparison | None]] = field(init=False, default_factory=dict)
    _exact: dict[int, list[Array]] = field(init=False, default_factory=dict)  # the reference's outputs, where known
    _has_number: dict[Tensor, bool] = field(init=False, default_factory=dict)  # whether a layer ever had one
    _branches: set[tuple[Node, bool]] = field(init=False, default_factory=set)  # that were taken

    @cached_property
    def _count(self) -> int:
        return len(self.samples.inputs) if self.samples.expected else min(self.most, len(self.samples.inputs))

    @cached_property
    def _check(self) -> ProgramCheck:
        return ProgramCheck(self.runner.graph, self.runner.program, self.tolerance or 0)

    @cached_property
    def _watched(self) -> int:
        if not self.runner.graph.has_reference:
            return 0
        return min(self._count, _FEW) if self.samples.expected else self._count

    @cached_property
    def _ifs(self) -> list[Node]:
        return [node for node in self.runner.graph.nodes if isinstance(node.op, If) and not node.inputs[0].is_constant]

    @property
    def watch(self) -> Watch:
        return Watch(self._watched, self._see)

    def _see(self, sample: int, shown: Values) -> None:
        if sample in self.samples.resets:
            self._check.layers.reset()
        try:
            comparisons = self._check.compare(shown)
        except CheckFailed as error:  # the firmware's own error comes first, if it has one
            self._error = self._error or error
            return
        graph, by_tensor = self.runner.graph, {each.tensor: each for each in comparisons}
        for tensor, each in by_tensor.items():
            self._has_number[tensor] = self._has_number.get(tensor) or not np.isnan(each.right).all()
        self._branches |= {(node, value_of(node.inputs[0], self._check.layers.values).item()) for node in self._ifs}
        if fault := Fault.among(sample, comparisons, shown):
            self._fault = self._fault or fault
        else:
            self._made[sample] = [by_tensor.get(port.tensor) for port in self.runner.program.graph.outputs]
        if not self.tolerance and not self.runner.is_inexact:
            self._exact[sample] = [value_of(port.tensor, self._check.layers.values) for port in graph.outputs]

    def compared(self, result: RunResult) -> RunResult:
        if self._error:
            raise self._error
        graph, is_foreign = self.runner.graph, bool(self.samples.expected or self.runtime)
        has_answer = is_foreign or graph.has_reference
        # Each sample finds other bytes in the arena, but only a strict comparison shows whether they mattered.
        if self.tolerance or not has_answer:
            require_repeatable(self.runner, self.samples.inputs.arrays(0, 1), result.outputs)
        if not has_answer:
            return result
        tally = Tally()
        for sample, comparisons in enumerate(self._outputs(result.outputs, tally)):
            tally.add(sample, comparisons)
        is_whole = self._watched == self._count
        unproved = [tensor for tensor, has_number in self._has_number.items() if is_whole and not has_number]
        is_wrong, compared = bool(tally.mismatch or self._fault), 0 if unproved else tally.samples
        return replace(
            result,
            notes=[*result.notes, *self._notes(tally, unproved, is_wrong)],
            match=False if is_wrong else True if compared else None,
            max_error=tally.max_error,
            mismatch=tally.mismatch,
            compared_with="expected" if self.samples.expected else self.runtime.name if self.runtime else "reference",
            compared_samples=self._count if is_wrong else compared,
            compared_tensors=len(self._has_number),
            layer_samples=self._watched,
            tolerance=tally.tolerance if self.tolerance is None else self.tolerance,
            tolerance_for=arithmetic_of(graph, is_foreign) if self.tolerance is None else "given",
        )

    def _outputs(self, outputs: Sequence[Array], tally: Tally) -> Iterator[list[TensorComparison]]:
        graph, runtime = self.runner.graph, None if self.samples.expected else self.runtime
        answers = Answers(
            graph, self.samples.inputs_of, self.samples.resets, is_foreign=bool(self.samples.expected or runtime)
        )
        other = runtime and RuntimeCheck(graph, runtime)
        for sample in range(self._count):
            self.runner.progress("Comparing", sample, self._count)
            found, made = [each[sample, ...] for each in outputs], self._made.get(sample)
            is_explained = made is not None and all(
                each is None or each.found.tobytes() == values.tobytes()
                for each, values in zip(made, found, strict=True)
            )
            if self.samples.expected:
                wanted, is_explained = (
                    [each[0, ...] for each in self.samples.expected.arrays(sample, sample + 1)],
                    False,
                )
            elif runtime and other:
                wanted = other.evaluate(self.samples.inputs_of(sample), sample in self.samples.resets)
                differs = any(ours.tobytes() != theirs.tobytes() for ours, theirs in zip(found, wanted, strict=True))
                layers = other.compare_layers() if self.tolerance is None and (differs or sample < _FEW) else []
                fault = Fault.among(sample, layers, other.values, runtime.name)
                self._fault, is_explained = self._fault or fault, is_explained and bool(layers) and not fault
            else:
                wanted = self._exact.get(sample) or answers.exact(sample)
            if self.tolerance is not None:
                yield answers.within(found, wanted, [self.tolerance] * len(found))
            elif is_explained and made:
                yield tally.explained(
                    answers.within(found, wanted, [each.tolerance if each else 0 for each in made]), made
                )
            else:
                yield answers.within_rounding(sample, found, wanted, is_decided=bool(tally.mismatch or self._fault))

    def _notes(self, tally: Tally, unproved: Sequence[Tensor], is_wrong: bool) -> Iterator[str]:
        if is_wrong:
            return
        if tally.stepped:
            yield _ROUNDED.format(tally.stepped, tally.max_error)
        if tally.not_finite and tally.samples:
            yield f"{counted(tally.not_finite, 'value')} of the outputs were NaN or infinite, which proves nothing."
        if unproved:
            yield f"{unproved[0].name!r} is the first tensor that is all NaN in every sample."
        for node in self._ifs if self._watched == self._count else ():
            if not {(node, True), (node, False)} <= self._branches:
                yield f"Every sample took the same branch of {describe_node(node)}, so the other was not compared."

    def explained(self, result: RunResult, reproducer: Reproducer) -> RunResult:
        """For a run that is wrong."""
        wrong = self._fault.sample if self._fault else result.mismatch["sample"] if result.mismatch else 0
        first = wrong
        while self.runner.graph.states and first not in self.samples.resets:
            first -= 1
        inquiry = Inquiry(
            self.runner, self.samples.inputs.arrays(first, wrong + 1), first, self.tolerance, self.runtime
        )
        try:
            difference, note = inquiry.first_difference(self._fault, reproducer)
        except MicrokilnError as error:
            difference, note = None, f"The search for the first layer that differs failed: {error}"
        return replace(result, first_difference=difference, notes=[*result.notes, *filter(None, [note])])
