"""The schedules of a region, from the smallest to the quickest.

They do not depend on any limit. A limit only picks among them, so more memory is never slower.
"""

import math
from bisect import insort
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise

from microkiln.boards.ethos_u.configs import NpuConfig
from microkiln.boards.ethos_u.geometry import ceil_div
from microkiln.boards.ethos_u.memories import MemoryMode, Route
from microkiln.compiler.backends.ethos_u.cascades import upward
from microkiln.compiler.backends.ethos_u.costs import CostModel
from microkiln.compiler.backends.ethos_u.plan import Outcome, Plan
from microkiln.compiler.backends.ethos_u.search import CascadeChoice, Search
from microkiln.compiler.backends.ethos_u.tasks import Network

_RUNG = 1.09  # from one budget to the next at least, while the cascades still change
_MAX_RUNGS = 8
_WIDE_RUNG = 1.5  # beyond that, where memory only lets weights be fetched earlier
_WIDE_EFFORT = 4000  # such rungs times tasks, so that a very long network has few
_FINEST = 256  # bytes between two budgets
_LEAST_GAIN = 0.003  # worth a budget in between: the share of cycles that a rung saves, times that of memory it adds
_EFFORT = 4000  # operations issued, after which the ladder is no longer improved
_CROWDED = 0.75  # the share of the memory from which a task has little room left for weights
_COARSE = 8192  # bytes of a slice of weights where there is room, which saves commands


def outcomes(
    network: Network, config: NpuConfig, mode: MemoryMode, routes: Sequence[Route] | None = None
) -> list[Outcome]:
    """None is outdone by another in memory, time and flash at once."""
    spills = (False, True) if mode is MemoryMode.DEDICATED_SRAM else (False,)
    ladders = (_Ladder(CostModel(network, config, mode, spilled, routes)) for spilled in spills)
    found = [outcome for ladder in ladders for outcome in ladder.climb()]
    figures = {(each.arena_bytes, each.fast_bytes, each.stream.cycles, each.stream.flash_bytes): each for each in found}
    return [
        figures[own]
        for own in sorted(figures)
        if not any(other != own and all(a <= b for a, b in zip(other, own, strict=True)) for other in figures)
    ]


class _Ladder:
    def __init__(self, costs: CostModel) -> None:
        self._costs, self._search = costs, Search(costs)
        self._tight, self._roomy = cache(partial(_tight, costs)), cache(partial(_roomy, costs))
        self._tried: dict[tuple[Plan, int], Outcome] = {}  # by the SRAM that the plan was given

    def climb(self) -> list[Outcome]:
        costs, search = self._costs, self._search
        least, enough = search.least_size(), max(choice.size for choice in search.quickest(math.inf))
        weights = sum(task.filters.estimated_bytes for task in costs.network.tasks if task.filters)
        most = enough + weights * 5 // 4 * costs.can_stage
        rung, budgets = max(_RUNG, (enough / max(least, 1024)) ** (1 / _MAX_RUNGS)), [least]
        wide = max(_WIDE_RUNG, (most / max(enough, 1024)) ** (1 / max(2, _WIDE_EFFORT // len(costs.network.tasks))))
        while (last := budgets[-1]) < most:
            budgets.append(min(max(int(last * (rung if last < enough else wide)), last + _FINEST), most))
        for budget in budgets:
            self._issue(self._tight(search.quickest(budget)), budget)
        for budget in self._worth_more(budgets, enough):
            if sum(len(outcome.stream.operations) for outcome in self._tried.values()) > _EFFORT:
                break
            # The search only estimates, so the best plan so far competes too, now with more room to fetch ahead.
            tight = self._tight(search.quickest(budget))
            for plan in (self._best(budget)[1], tight, self._roomy(tight)):
                self._issue(plan, budget)
        fewest_commands = Plan(costs, search.quickest(search.unstriped_size), prefetches=False)
        return [fewest_commands.issue(0), *self._tried.values()]

    def _worth_more(self, budgets: list[int], enough: int) -> Iterator[int]:
        """The highest, those at which the cascades change, and then the middle of whichever rung hides most."""
        yield budgets[-1]
        yield from reversed([budget for budget in budgets if budget < enough * _RUNG])
        while True:
            cycles = {budget: self._best(budget)[0] for budget in budgets}
            rungs = [(low, high) for low, high in pairwise(budgets) if high - low > _FINEST and cycles[low] < math.inf]
            gains = [((1 - cycles[high] / cycles[low]) * (1 - low / high), (low + high) // 2) for low, high in rungs]
            gain, middle = max((each for each in gains if each[1] < enough), default=(0, 0))
            if gain < _LEAST_GAIN:
                return
            insort(budgets, middle)
            yield middle

    def _issue(self, plan: Plan | None, budget: int) -> None:
        if plan and (plan, size := max(budget, plan.size)) not in self._tried:
            self._tried[plan, size] = plan.issue(size)

    def _best(self, budget: int) -> tuple[float, Plan | None]:
        fitting = ((outcome.stream.cycles, plan) for (plan, size), outcome in self._tried.items() if size <= budget)
        return min(fitting, key=lambda pair: pair[0], default=(math.inf, None))


def _tight(costs: CostModel, choices: Sequence[CascadeChoice]) -> Plan:
    """The smaller of two plans: all cascades run down, or every other one runs up."""
    peak = max(choice.size for choice in choices)
    choices = [replace(each, slice_bytes=_COARSE) if each.size + 3 * _COARSE <= peak else each for each in choices]
    striped = [choice for choice in choices if len(choice.cascade.stripes) > 1]
    turned = {choice: replace(choice, cascade=upward(costs.network, choice.cascade)) for choice in striped[1::2]}
    ways = [choices, [turned.get(choice, choice) for choice in choices]] if turned else [choices]
    return min((Plan(costs, way, prefetches=True) for way in ways), key=lambda plan: plan.size)


def _roomy(costs: CostModel, tight: Plan) -> Plan | None:
    """The same with room to fetch each slice of weights ahead, and finer slices where room is scarce."""
    finer = [
        replace(choice, slice_bytes=ceil_div(choice.slice_bytes, 2)) if choice.size > _CROWDED * tight.size else choice
        for choice in tight.choices
    ]
    return Plan(costs, finer, prefetches=True, lead=1) if any(choice.staged for choice in finer) else None
