"""The time of the layers that are left to the CPU, which only a run on the emulator shows."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

from microkiln.boards import Board
from microkiln.compiler.ir.graph import Graph
from microkiln.compiler.lowering.program import Program
from microkiln.compiler.numerics.noise import seeded_inputs
from microkiln.compiler.ops import EthosU, Opaque
from microkiln.compiler.project.firmware import require_fit
from microkiln.errors import MicrokilnError
from microkiln.simulator.building.toolchain import Toolchain
from microkiln.workflows.execution.simulate import simulate


class CpuTime(NamedTuple):
    cycles: int | None
    why_unknown: str = ""


NO_TIME = CpuTime(0)


class CpuTimer:
    """Runs each set of CPU layers only once, since the NPU's configuration seldom changes them."""

    def __init__(self, graph: Graph, compile_for: Callable[[Board], Program]) -> None:
        self._graph, self._compile_for = graph, compile_for
        self._known: dict[Hashable, CpuTime] = {}

    def time_on(self, board: Board, program: Program | None) -> CpuTime:
        """`program` must be compiled for that board. It may be None for a file from Vela."""
        if any(isinstance(node.op, Opaque) for node in self._graph.nodes):
            return CpuTime(None, "microkiln cannot compile them all")
        if all(isinstance(node.op, EthosU) for node in self._graph.nodes):
            return NO_TIME
        layers = program and _cpu_layers(program)
        if layers == ():
            return NO_TIME
        if layers not in self._known:
            self._known[layers] = self._measured(board.on_unicorn)
        return self._known[layers]

    def _measured(self, board: Board) -> CpuTime:
        try:
            if not _cpu_layers(program := self._compile_for(board)):
                return NO_TIME
            require_fit(program)
            sample = seeded_inputs(self._graph, samples=1, seed=0)
            (profile,) = simulate(program, sample, Toolchain("zig", board), engine="unicorn").profiles
        except MicrokilnError as error:  # the NPU's figures stand all the same
            return CpuTime(None, error.message.splitlines()[0].rstrip(".:"))
        if profile.cycles is None:
            return CpuTime(None, f"the emulator counts no cycles for {board.core.name}")
        return CpuTime(profile.cycles - profile.slept)


def _cpu_layers(program: Program) -> tuple[Hashable, ...]:
    """Identifies the CPU's work by its layers and their stripes, since each call takes time too."""
    calls = [call for stripes in program.plan.stripes for call in stripes.calls()]
    return (*((layer.title, layer.target) for layer in program.steps if not program.is_on_npu(layer)), *calls)
