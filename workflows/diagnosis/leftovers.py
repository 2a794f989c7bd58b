"""Finds a result that depends on what the arena held before the run."""

from collections.abc import Sequence

from microkiln.compiler.ir.tensor import Array
from microkiln.errors import CheckFailed
from microkiln.workflows.diagnosis.tensors import traced_outputs
from microkiln.workflows.harness import Sequencing
from microkiln.workflows.trial import Trial

LEFTOVERS = "depends on what the arena held before the run"


def require_repeatable(trial: Trial, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
    """Runs the first sample again with other bytes in the arena. `outputs` are what it gave before."""
    other = Sequencing(fill_shift=1)
    again = trial.simulate(inputs, other).outputs
    if all(now[0].tobytes() == before[0].tobytes() for now, before in zip(again, outputs, strict=True)):
        return
    one, two = (trial.simulate(inputs, each, trace=True).traced for each in (Sequencing(), other))
    changed = (layer for layer, t in traced_outputs(trial.program.layers, one) if one[t].tobytes() != two[t].tobytes())
    raise CheckFailed("uninitialized", f"the output of {next(changed, trial.program.entry)} {LEFTOVERS}")
