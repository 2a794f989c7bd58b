"""The path from a graph to a program: passes, partition, lowering, memory plan."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace

from microkiln.boards import Board
from microkiln.compiler.backends import backends_for, cpu_backend
from microkiln.compiler.backends.base import Backend
from microkiln.compiler.interface.cost import Goal
from microkiln.compiler.ir.graph import Graph
from microkiln.compiler.lowering.cache import KernelCache
from microkiln.compiler.lowering.lower import Lowered, Lowering, after_partition, backends_in
from microkiln.compiler.lowering.program import Program
from microkiln.compiler.memory.external import ExternalBuffer, place_states
from microkiln.compiler.memory.ordering import order_for_memory
from microkiln.compiler.passes import optimize
from microkiln.compiler.passes.base import Sequential
from microkiln.compiler.passes.context import PassContext
from microkiln.compiler.passes.spans import unique_spans
from microkiln.errors import Refusal

_MAX_NAME = 64


def compile_graph(
    source: Graph,
    board: Board,
    backends: tuple[Backend, ...] | None = None,
    *,
    name: str | None = None,
    cache: KernelCache | None = None,
    goal: Goal | None = None,
) -> Program:
    prefix = _prefix(source.name) if name is None else _checked(name)
    backends, cache, context = backends or backends_for(board), cache or KernelCache(), PassContext.current()
    graph = _before_partition(backends)(source)
    if context.setting("unique_spans") or context.enables(unique_spans.info):
        graph = unique_spans(graph)

    goal, (externals, state_bytes) = goal or Goal(), place_states(graph)
    lowering = Lowering(board, backends, cache, goal)
    layers, plan, least_ram = _within_limit(lowering, graph, externals, state_bytes)
    model_hash = source.file_hash or hashlib.sha256(str(source).encode()).hexdigest()
    used = backends_in(layers, backends)
    return Program(prefix, board, used, cpu_backend(backends).name, model_hash, graph, layers, plan, least_ram)


def _within_limit(lowering: Lowering, graph: Graph, externals: Sequence[ExternalBuffer], state_bytes: int) -> Lowered:
    """Under a limit on RAM, tries leaner kernels if the usual ones do not fit, and faster ones if there is room.

    If nothing fits, it gives the smallest.
    """
    goal, board = lowering.goal, lowering.board

    def lower_for(goal: Goal) -> Lowered:
        return replace(lowering, goal=goal).lower(graph, externals, state_bytes)

    lowered = lower_for(goal)
    if (most := goal.most_ram) is None:
        return lowered
    if lowered.least_ram > most:
        return min(lowered, lower_for(goal.with_leanest_kernels()), key=lambda each: each.least_ram)
    if goal.may_spend_ram_on_kernels and not (lowered.plan.stripes or board.npu or board.is_host):
        fast = lower_for(goal.with_fastest_kernels())
        kernels = (layer.kernel for layer in fast.layers if layer.kernel)
        constants = sum(values.nbytes for kernel in kernels for values in kernel.constants.values())
        if fast.least_ram <= most and not fast.plan.stripes and 2 * constants < board.placement.constants.size:
            return fast._replace(least_ram=lowered.least_ram)
    return lowered


def passes_for(backends: tuple[Backend, ...]) -> list[str]:
    """The names of all the passes that a compilation may run."""
    after = [passes for backend in backends if (passes := after_partition(backend)).passes]
    return list(
        dict.fromkeys(name for step in (_before_partition(backends), unique_spans, *after) for name in step.names())
    )


def _before_partition(backends: tuple[Backend, ...]) -> Sequential:
    theirs = (step for backend in backends for step in backend.passes_before_partition())
    return Sequential([optimize, *theirs, order_for_memory])


def _prefix(text: str) -> str:
    cleaned = re.sub(r"\W", "_", text, flags=re.ASCII)
    return (cleaned if cleaned[:1].isalpha() else f"model_{cleaned}")[:_MAX_NAME]


def _checked(name: str) -> str:
    if name != _prefix(name):
        raise Refusal(
            "usage",
            f"the name {name!r} must be a C identifier of at most {_MAX_NAME} characters that starts with a letter, "
            f"such as {_prefix(name)!r}",
        )
    return name
