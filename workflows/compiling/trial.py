"""A compiled model with all that it takes to run it, or to try another on the same terms."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from microkiln.compiler.ir.graph import Graph
from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.lowering.program import Program
from microkiln.compiler.numerics.rounding_error import is_inexact
from microkiln.compiler.project.firmware import require_fit
from microkiln.simulator.building.toolchain import Toolchain
from microkiln.workflows.compiling.engine import CompileEngine
from microkiln.workflows.compiling.models import CompilerOptions, compile_program
from microkiln.workflows.execution.harness import FROM_THE_START, Sequencing, Simulation
from microkiln.workflows.execution.probing import UNWATCHED, Values, Watch
from microkiln.workflows.execution.simulate import simulate
from microkiln.workflows.progress import Progress
from microkiln.workflows.samples.arrays import Spool

_SILENCED: CompilerOptions = {
    "dump_offloads": None,
    "print_pass_times": False,
    "print_ir_before": None,
    "print_ir_after": None,
}
_UNLIMITED: CompilerOptions = {"ram_limit": None, "flash_limit": None, "require_target": None}


def variant_of(options: CompilerOptions, changes: CompilerOptions) -> CompilerOptions:
    """For a compilation that the user did not ask for, and so has no limits and prints nothing."""
    return options | _SILENCED | _UNLIMITED | changes


@dataclass(frozen=True)
class Trial:
    graph: Graph  # before any pass
    program: Program
    options: CompilerOptions
    toolchain: Toolchain
    engine: str
    timeout: float | None
    progress: Progress

    @cached_property
    def is_inexact(self) -> bool:
        return any(map(is_inexact, self.graph.nodes))

    def simulate(
        self, inputs: Sequence[Array | Spool], sequencing: Sequencing = FROM_THE_START, watch: Watch = UNWATCHED
    ) -> Simulation:
        return simulate(
            self.program,
            inputs,
            self.toolchain,
            engine=self.engine,
            watch=watch,
            sequencing=sequencing,
            timeout=self.timeout,
            progress=self.progress,
        )

    def observe(self, inputs: Sequence[Array], sequencing: Sequencing = FROM_THE_START) -> list[Values]:
        """All the tensors of each sample."""
        seen: list[Values] = []
        self.simulate(inputs, sequencing, Watch(sys.maxsize, lambda _, values: seen.append(values)))
        return seen

    def of(self, graph: Graph, changes: CompilerOptions | None = None) -> "Trial":
        options = variant_of(self.options, changes or {})
        program = compile_program(graph, self.toolchain.board, CompileEngine.get(), **options)
        require_fit(program)
        return replace(self, graph=graph, program=program, options=options)
