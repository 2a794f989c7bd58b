"""Decides whether a run is right, and if not, where it went wrong."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from microkiln.compiler.ir.graph import describe_node
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.numerics.tolerance import arithmetic_of
from microkiln.errors import MicrokilnError
from microkiln.workflows.checking.against_runtime import RuntimeCheck
from microkiln.workflows.checking.comparison import TensorComparison, WrongTensor
from microkiln.workflows.checking.first_difference import DifferenceSearch
from microkiln.workflows.checking.monitor import LayerMonitor
from microkiln.workflows.checking.outputs import OutputCheck, OutputTotals
from microkiln.workflows.checking.reproduction import Reproducer
from microkiln.workflows.checking.runtimes import Runtime
from microkiln.workflows.checking.uninitialized import require_repeatable
from microkiln.workflows.execution.runner import Runner
from microkiln.workflows.results import RunResult
from microkiln.workflows.samples.for_run import RunSamples
from microkiln.workflows.wording import counted

_FEW = 3  # how many samples have their layers compared when the right outputs come from elsewhere
_ROUNDED = (
    "Values that are right but for their last bits were rounded the other way, which moved {:,} of the outputs' values "
    "by up to {:g}. Every layer is right for the inputs that it had."
)


class Judge:
    """Compares the layers while the samples run, through `watch`, and the outputs afterwards.

    Where no outputs are expected, it computes the right ones for at most the first `max_samples`.
    """

    def __init__(
        self, runner: Runner, samples: RunSamples, runtime: Runtime | None, tolerance: float | None, max_samples: int
    ) -> None:
        self._runner, self._samples, self._runtime, self._tolerance = runner, samples, runtime, tolerance
        self._is_foreign = bool(samples.expected or runtime)  # whether other arithmetic than ours gives the answers
        self._count = len(samples.inputs) if samples.expected else min(max_samples, len(samples.inputs))
        watched = min(self._count, _FEW) if samples.expected else self._count
        self._layers = LayerMonitor(runner, watched if runner.graph.has_reference else 0, samples.resets, tolerance)
        self.watch = self._layers.watch
        self._runtime_differs: WrongTensor | None = None  # the first in which the runtime differs from the reference

    def compared(self, result: RunResult) -> RunResult:
        """Adds the verdict."""
        if self._layers.error:
            raise self._layers.error
        graph, tolerance = self._runner.graph, self._tolerance
        has_answer = self._is_foreign or graph.has_reference
        # Each sample finds other bytes in the arena, but only a strict comparison shows whether they mattered.
        if tolerance or not has_answer:
            require_repeatable(self._runner, self._samples.inputs.arrays(0, 1), result.outputs)
        if not has_answer:
            return result
        totals = self._compare_outputs(result.outputs)
        is_wrong, compared = bool(totals.mismatch or self._wrong), 0 if self._all_nan else totals.samples
        return replace(
            result,
            notes=[*result.notes, *(() if is_wrong else self._caveats(totals))],
            match=False if is_wrong else True if compared else None,
            max_error=totals.max_error,
            mismatch=totals.mismatch,
            compared_with="expected"
            if self._samples.expected
            else self._runtime.name
            if self._runtime
            else "reference",
            compared_samples=self._count if is_wrong else compared,
            compared_tensors=self._layers.tensor_count,
            layer_samples=self.watch.samples,
            tolerance=totals.tolerance if tolerance is None else tolerance,
            tolerance_for=arithmetic_of(graph, self._is_foreign) if tolerance is None else "given",
        )

    def explained(self, result: RunResult, reproducer: Reproducer) -> RunResult:
        """Adds the first layer that differs to the result of a wrong run."""
        first = last = self._wrong.sample if self._wrong else result.mismatch["sample"] if result.mismatch else 0
        while self._runner.graph.states and first not in self._samples.resets:
            first -= 1
        inputs = self._samples.inputs.arrays(first, last + 1)
        search = DifferenceSearch(self._runner, inputs, first, self._tolerance, self._runtime)
        try:
            difference, note = search.first_difference(self._wrong, reproducer)
        except MicrokilnError as error:
            difference, note = None, f"The search for the first layer that differs failed: {error}"
        return replace(result, first_difference=difference, notes=[*result.notes, *filter(None, [note])])

    @property
    def _wrong(self) -> WrongTensor | None:
        return self._layers.wrong or self._runtime_differs

    @property
    def _watched_all(self) -> bool:
        return self.watch.samples == self._count

    @property
    def _all_nan(self) -> list[Tensor]:
        return self._layers.all_nan if self._watched_all else []

    def _compare_outputs(self, outputs: Sequence[Array]) -> OutputTotals:
        graph, samples, totals = self._runner.graph, self._samples, OutputTotals()
        check = OutputCheck(graph, samples.inputs_of, samples.resets, self._is_foreign)
        runtime_check = RuntimeCheck(graph, self._runtime) if self._runtime and not samples.expected else None
        for sample in range(self._count):
            self._runner.progress("Comparing", sample, self._count)
            found, made = [each[sample, ...] for each in outputs], self._layers.layer_outputs.get(sample)
            # Only if every layer on both sides is right may rounding be blamed for any difference in the outputs.
            if samples.expected:
                wanted, is_verified = [each[0, ...] for each in samples.expected.arrays(sample, sample + 1)], False
            elif runtime_check:
                wanted, is_verified = self._ask_runtime(runtime_check, sample, found)
            else:
                wanted, is_verified = self._layers.exact_outputs.get(sample) or check.exact(sample), True
            if self._tolerance is not None:
                comparisons = check.within(found, wanted, [self._tolerance] * len(found))
            elif is_verified and made and _are_the_same(made, found):
                comparisons = check.within(found, wanted, [each.tolerance if each else 0 for each in made])
                comparisons = totals.excuse_rounding(comparisons, made)
            else:
                comparisons = check.within_rounding(sample, found, wanted, bool(totals.mismatch or self._wrong))
            totals.add(sample, comparisons)
        return totals

    def _ask_runtime(self, check: RuntimeCheck, sample: int, found: Sequence[Array]) -> tuple[list[Array], bool]:
        """The runtime's outputs, and whether its layers were compared with the reference and agreed."""
        wanted = check.evaluate(self._samples.inputs_of(sample), sample in self._samples.resets)
        differs = any(ours.tobytes() != theirs.tobytes() for ours, theirs in zip(found, wanted, strict=True))
        layers = check.compare_layers() if self._tolerance is None and (differs or sample < _FEW) else []
        wrong = WrongTensor.among(sample, layers, check.values, check.runtime.name)
        self._runtime_differs = self._runtime_differs or wrong
        return wanted, bool(layers) and not wrong

    def _caveats(self, totals: OutputTotals) -> Iterator[str]:
        if totals.rounded_otherwise:
            yield _ROUNDED.format(totals.rounded_otherwise, totals.max_error)
        if totals.not_finite and totals.samples:
            yield f"{counted(totals.not_finite, 'value')} of the outputs were NaN or infinite, which proves nothing."
        if self._all_nan:
            yield f"{self._all_nan[0].name!r} is the first tensor that is all NaN in every sample."
        for node in self._layers.one_sided_ifs if self._watched_all else ():
            yield f"Every sample took the same branch of {describe_node(node)}, so the other was not compared."


def _are_the_same(made: Sequence[TensorComparison | None], outputs: Sequence[Array]) -> bool:
    """Whether the outputs still hold what their layers were seen to write."""
    pairs = zip(made, outputs, strict=True)
    return all(each is None or each.found.tobytes() == values.tobytes() for each, values in pairs)
