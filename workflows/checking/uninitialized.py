"""Finds a result that depends on what the arena held before the run."""

from collections.abc import Sequence

from microkiln.compiler.ir.tensor import Array
from microkiln.errors import CheckFailed
from microkiln.workflows.compiling.trial import Trial
from microkiln.workflows.execution.harness import Sequencing

LEFTOVERS = "depends on what the arena held before the run"


def require_repeatable(trial: Trial, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
    """Runs the first sample again with other bytes in the arena. `outputs` are what it gave before."""
    other = Sequencing(fill_shift=1)
    again = trial.simulate(inputs, other).outputs
    if all(now[0].tobytes() == before[0].tobytes() for now, before in zip(again, outputs, strict=True)):
        return
    (one,), (two,) = (trial.observe(inputs, each) for each in (Sequencing(), other))
    changed = {tensor for tensor in one if one[tensor].tobytes() != two[tensor].tobytes()}
    layers = (layer for layer in trial.program.layers if not changed.isdisjoint(layer.outputs))
    raise CheckFailed("uninitialized", f"the output of {next(layers, trial.program.entry)} {LEFTOVERS}")
