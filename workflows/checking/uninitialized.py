"""Finds a result that depends on what the arena held before the run."""

from collections.abc import Sequence

from microkiln.compiler.ir.tensor import Array
from microkiln.errors import CheckFailed
from microkiln.workflows.execution.harness import Sequencing
from microkiln.workflows.execution.runner import Runner

READS_UNINITIALIZED = "depends on what the arena held before the run"


def require_repeatable(runner: Runner, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
    """Runs the first sample again with other bytes in the arena. `outputs` are what it gave before."""
    other = Sequencing(fill_shift=1)
    again = runner.simulate(inputs, other).outputs
    if all(now[0].tobytes() == before[0].tobytes() for now, before in zip(again, outputs, strict=True)):
        return
    (one,), (two,) = (runner.observe(inputs, each) for each in (Sequencing(), other))
    changed = {tensor for tensor in one if one[tensor].tobytes() != two[tensor].tobytes()}
    layers = (layer for layer in runner.program.layers if not changed.isdisjoint(layer.outputs))
    raise CheckFailed("uninitialized", f"the output of {next(layers, runner.program.entry)} {READS_UNINITIALIZED}")
