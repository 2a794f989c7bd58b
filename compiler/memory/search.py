"""Chooses among the layers' schedules and the ways to share memory, for a goal."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from microkiln.boards import Board
from microkiln.compiler.interface.cost import OBJECTIVES_AT_FIXED_RAM, Goal, Objective, rough_cycles
from microkiln.compiler.interface.kernel import Schedule
from microkiln.compiler.interface.layer import Layer
from microkiln.compiler.ir.graph import Graph
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.memory.cascades import Cascading, cascadings
from microkiln.compiler.memory.lifetimes import live_bytes, tensor_buffers
from microkiln.compiler.memory.plan import MemoryPlan, Place
from microkiln.compiler.memory.planner import plan_memory

_MAX_ROOMS = 100  # how many sizes of the pools are tried


@dataclass(frozen=True)
class _Pools:
    arena: int
    fast: int


@dataclass(frozen=True, eq=False)
class Candidate:
    """Layers, each with the schedule that it is to use, and their memory, which is planned only when asked for."""

    layers: Sequence[Layer]
    cycles: int
    scheduled_cycles: int  # the part of `cycles` that schedules state; the rest is a guess
    flash_bytes: int
    least: _Pools  # a lower bound, which is known without planning
    planner: Callable[[], MemoryPlan]

    @cached_property
    def plan(self) -> MemoryPlan:
        return self.planner()

    @property
    def pools(self) -> _Pools:
        return _Pools(self.plan.arena_bytes, self.plan.fast_bytes)


def choose_plan(
    graph: Graph,
    layers: Sequence[Layer],
    external: Mapping[Tensor, Place],
    board: Board,
    goal: Goal,
    overhead: int,
    state_bytes: int,
) -> tuple[Candidate, int]:
    """Returns the best candidate that fits, or else the smallest, and the lowest limit on RAM that could be met.

    `overhead` is the RAM that is in no pool. The candidates do not depend on the limit, so a higher limit never gives
    slower code.
    """
    candidates = list(_candidates(graph, layers, external, board, goal))

    def need(candidate: Candidate, pools: _Pools) -> int:
        if not (goal.is_estimate and board.npu):
            return pools.arena + pools.fast + overhead + state_bytes
        sizes = candidate.flash_bytes, pools.arena, pools.fast
        return sum(size * inside for size, inside in zip(sizes, board.npu.memory_mode.place(1, 0), strict=True))

    if goal.flash_limit is not None:
        most = max(goal.flash_limit, min(each.flash_bytes for each in candidates))
        candidates = [each for each in candidates if each.flash_bytes <= most]
    leanest = _best(candidates, lambda each, pools: (need(each, pools),))
    least = need(leanest, leanest.pools)

    def rank(candidate: Candidate, pools: _Pools) -> tuple[int, ...]:
        excess = 0 if goal.most_ram is None else max(0, need(candidate, pools) - max(goal.most_ram, least))
        figures = candidate.cycles, candidate.scheduled_cycles, pools.arena + pools.fast, candidate.flash_bytes
        return excess, not _fits(pools, board, overhead, state_bytes), *goal.rank(*figures)

    return _best(candidates, rank, leanest), least


def _best(
    candidates: Iterable[Candidate],
    rank: Callable[[Candidate, _Pools], tuple[int, ...]],
    known: Candidate | None = None,
) -> Candidate:
    """Planning is slow, so it plans only the candidates whose lower bound could beat the best so far."""
    for candidate in sorted(candidates, key=lambda each: rank(each, each.least)):
        if known and rank(known, known.pools) <= rank(candidate, candidate.least):
            break
        if not known or rank(candidate, candidate.pools) < rank(known, known.pools):
            known = candidate
    assert known
    return known


def _fits(sizes: _Pools, board: Board, overhead: int, state_bytes: int) -> bool:
    if board.is_host:
        return True
    pools = (
        (board.placement.arena, sizes.arena),
        (board.placement.fast, sizes.fast),
        (board.ram, overhead),
        (board.placement.state, state_bytes),
    )
    return all(sum(size for where, size in pools if where == memory) <= memory.size for memory, _ in pools)


def _candidates(
    graph: Graph, layers: Sequence[Layer], external: Mapping[Tensor, Place], board: Board, goal: Goal
) -> Iterator[Candidate]:
    ways = cascadings(graph, layers, external) if goal.shares_memory else [Cascading()]
    buffers = tensor_buffers(graph, layers, external)
    on_cpu = sum(rough_cycles(layer.work) for layer in layers if layer.walks_rows)
    live = live_bytes(buffers.values(), len(layers))
    ports = max(live[-1], sum(port.tensor.type.nbytes for port in graph.inputs))
    beside = {
        layer: live[layer.index] - sum(buffers[tensor].size for tensor in layer.region.spent)
        for layer in layers
        if layer.kernel and layer.kernel.schedules
    }

    def candidate(
        scheduled: Sequence[Layer], chosen: Mapping[Layer, Schedule], cascading: Cascading, arena: int
    ) -> Candidate:
        return Candidate(
            scheduled,
            on_cpu + cascading.cycles + (known := sum(each.cycles for each in chosen.values())),
            known,
            cascading.flash_bytes * (not chosen) + sum(each.flash_bytes for each in chosen.values()),
            _Pools(arena, max((each.fast_bytes for each in chosen.values()), default=0)),
            lambda: plan_memory(graph, scheduled, external, cascading, arena, board.cache_line),
        )

    for chosen in _schedules(beside):
        scheduled = [replace(layer, schedule=chosen[layer]) if layer in chosen else layer for layer in layers]
        floor = max([ports, *(schedule.size + beside[layer] for layer, schedule in chosen.items())])
        for cascading in ways:
            yield candidate(scheduled, chosen, cascading, max(floor, cascading.size))
            if cascading.size <= floor:
                break


def _schedules(beside: Mapping[Layer, int]) -> Iterator[dict[Layer, Schedule]]:
    """Each schedule in turn sets the size of the pools, and every other layer takes its best within that.

    `beside` has the bytes that are live during each layer, outside its block.
    """
    menus = {layer: layer.kernel.schedules for layer in beside if layer.kernel}

    def sizes(layer: Layer, schedule: Schedule) -> tuple[int, int]:
        return schedule.size + beside[layer], schedule.fast_bytes

    def pick(layer: Layer, room: tuple[int, int], objective: Objective) -> Schedule:
        def rank(schedule: Schedule) -> tuple[int, ...]:
            excess = sum(max(0, size - most) for size, most in zip(sizes(layer, schedule), room, strict=True))
            return excess, *objective(schedule.cycles, schedule.size, schedule.flash_bytes)

        return min(menus[layer], key=rank)

    rooms = sorted({sizes(layer, schedule) for layer, menu in menus.items() for schedule in menu}) or [(0, 0)]
    rooms = [*rooms[:: -(-len(rooms) // _MAX_ROOMS)], rooms[-1]]
    picks = (tuple(pick(layer, room, way) for layer in menus) for room in rooms for way in OBJECTIVES_AT_FIXED_RAM)
    return (dict(zip(menus, picked, strict=True)) for picked in dict.fromkeys(picks))
