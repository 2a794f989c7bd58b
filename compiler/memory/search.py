"""Chooses among the layers' schedules and the ways to share memory, for a goal."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from microkiln.boards import Board
from microkiln.compiler.interface.cost import OBJECTIVES, Goal
from microkiln.compiler.interface.kernel import Schedule
from microkiln.compiler.interface.layer import Layer
from microkiln.compiler.ir.graph import Graph
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.memory.cascading import Cascading, stagings
from microkiln.compiler.memory.lifetimes import live_bytes, tensor_buffers
from microkiln.compiler.memory.plan import MemoryPlan, Place
from microkiln.compiler.memory.planner import plan_memory

_MAX_ROOMS = 100  # sizes of the pools that are tried


@dataclass(frozen=True)
class _Pools:
    arena: int
    fast: int


@dataclass(frozen=True, eq=False)
class Arrangement:
    """Layers, each with the schedule that it is to use, and their memory, which is planned only when asked for."""

    layers: Sequence[Layer]
    cycles: int
    scheduled_cycles: int  # those of them that are known, and not guessed
    flash_bytes: int
    least: _Pools
    planner: Callable[[], MemoryPlan]

    @cached_property
    def plan(self) -> MemoryPlan:
        return self.planner()

    @property
    def pools(self) -> _Pools:
        return _Pools(self.plan.arena_bytes, self.plan.fast_bytes)


def arrange(
    graph: Graph,
    layers: Sequence[Layer],
    homes: Mapping[Tensor, Place],
    board: Board,
    goal: Goal,
    overhead: int,
    state_bytes: int,
) -> tuple[Arrangement, int]:
    """The best that fits, or else the smallest, and the least limit that any would fit. `overhead` is the RAM that is
    in no pool.

    The candidates do not depend on the limit, so a higher one is never slower.
    """
    candidates, optimize = list(_candidates(graph, layers, homes, board, goal)), goal.optimize

    def need(candidate: Arrangement, pools: _Pools) -> int:
        if not (goal.is_estimate and board.npu):
            return pools.arena + pools.fast + overhead + state_bytes
        sizes = candidate.flash_bytes, pools.arena, pools.fast
        return sum(size * inside for size, inside in zip(sizes, board.npu.memory_mode.place(1, 0), strict=True))

    if goal.flash_limit is not None:
        most = max(goal.flash_limit, min(each.flash_bytes for each in candidates))
        candidates = [each for each in candidates if each.flash_bytes <= most]
    leanest = _best(candidates, lambda each, pools: (need(each, pools),))
    least = need(leanest, leanest.pools)
    if optimize == "balanced" and (goal.ram_limit, goal.flash_limit) != (None, None):
        optimize = "speed"

    def rank(candidate: Arrangement, pools: _Pools) -> tuple[int, ...]:
        excess = 0 if goal.most_ram is None else max(0, need(candidate, pools) - max(goal.most_ram, least))
        figures = candidate.cycles, pools.arena + pools.fast, candidate.flash_bytes
        known = candidate.scheduled_cycles * (optimize == "speed")
        return excess, not _fits(pools, board, overhead, state_bytes), known, *OBJECTIVES[optimize](*figures)

    return _best(candidates, rank, leanest), least


def _best(
    candidates: Iterable[Arrangement],
    rank: Callable[[Arrangement, _Pools], tuple[int, ...]],
    known: Arrangement | None = None,
) -> Arrangement:
    """Plans only those that could beat the best so far."""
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
    graph: Graph, layers: Sequence[Layer], homes: Mapping[Tensor, Place], board: Board, goal: Goal
) -> Iterator[Arrangement]:
    ways = stagings(graph, layers, homes) if goal.shares_memory else [Cascading()]
    buffers, on_cpu = tensor_buffers(graph, layers, homes), sum(map(_rough_cycles, layers))
    live = live_bytes(buffers.values(), len(layers))
    ports = max(live[-1], sum(port.tensor.type.nbytes for port in graph.inputs))
    beside = {
        layer: live[layer.index] - sum(buffers[tensor].size for tensor in layer.region.spent)
        for layer in layers
        if layer.kernel and layer.kernel.schedules
    }

    def arrangement(
        scheduled: Sequence[Layer], chosen: Mapping[Layer, Schedule], staging: Cascading, arena: int
    ) -> Arrangement:
        return Arrangement(
            scheduled,
            on_cpu + staging.cycles + (known := sum(each.cycles for each in chosen.values())),
            known,
            staging.flash_bytes * (not chosen) + sum(each.flash_bytes for each in chosen.values()),
            _Pools(arena, max((each.fast_bytes for each in chosen.values()), default=0)),
            lambda: plan_memory(graph, scheduled, homes, staging, arena, board.cache_line),
        )

    for chosen in _schedules(beside):
        scheduled = [replace(layer, schedule=chosen[layer]) if layer in chosen else layer for layer in layers]
        floor = max([ports, *(schedule.size + beside[layer] for layer, schedule in chosen.items())])
        for staging in ways:
            yield arrangement(scheduled, chosen, staging, max(floor, staging.size))
            if staging.size <= floor:
                break


def _schedules(beside: Mapping[Layer, int]) -> Iterator[dict[Layer, Schedule]]:
    """Each schedule in turn sets the size of the pools, and every other layer takes its best within that."""
    menus = {layer: layer.kernel.schedules for layer in beside if layer.kernel}

    def sizes(layer: Layer, schedule: Schedule) -> tuple[int, int]:
        return schedule.size + beside[layer], schedule.fast_bytes

    def pick(layer: Layer, room: tuple[int, int], optimize: str) -> Schedule:
        def rank(schedule: Schedule) -> tuple[int, ...]:
            excess = sum(max(0, size - most) for size, most in zip(sizes(layer, schedule), room, strict=True))
            return excess, *OBJECTIVES[optimize](schedule.cycles, schedule.size, schedule.flash_bytes)

        return min(menus[layer], key=rank)

    rooms = sorted({sizes(layer, schedule) for layer, menu in menus.items() for schedule in menu}) or [(0, 0)]
    rooms = [*rooms[:: -(-len(rooms) // _MAX_ROOMS)], rooms[-1]]
    picks = (tuple(pick(layer, room, way) for layer in menus) for room in rooms for way in ("speed", "flash"))
    return (dict(zip(menus, picked, strict=True)) for picked in dict.fromkeys(picks))


def _rough_cycles(layer: Layer) -> int:
    """To weigh against those of more calls."""
    return sum(node.op.work(node) for node in layer.region.nodes) * 4 // 3 if layer.walks_rows else 0
