"""Gives buffers offsets, so that those that are live together overlap only as they may."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.memory.lifetimes import Buffer
from microkiln.compiler.memory.plan import ARENA_ALIGN, aligned

Offsets = dict[Buffer, int]
_Group = list[tuple[Buffer, int]]  # a buffer, and then those inside it with their offsets
_Placed = tuple[Buffer, int]
_Range = tuple[int, int]  # an open range of offsets
_EFFORT = 120  # a search compares at most this many pairs for each buffer
_BISECTIONS = 5
_NEAR_ENOUGH = 1.005
_FEW = 16  # up to this many ranges are not worth joining


def pack(buffers: Sequence[Buffer], least: int | None = None) -> Offsets:
    """No one order of placing is best for every graph, so a few compete. If none comes to `least`, a search follows."""
    loads = _peak_loads(buffers)
    # Pinned buffers may overlap, so their sizes do not add up.
    pinned_top = max((buffer.pin + buffer.size for buffer in buffers if buffer.pin is not None), default=0)
    peak = aligned(pinned_top or least or max(loads.values(), default=0), ARENA_ALIGN)
    orders: list[Callable[[Buffer], tuple[int, int]]] = [
        lambda buffer: (-buffer.size, buffer.first),
        lambda buffer: (-loads[buffer], -buffer.size),
        lambda buffer: (buffer.first, -buffer.size),
    ]
    best = min((_greedily(_groups(sorted(buffers, key=order)), peak) for order in orders), key=top)
    if least and not pinned_top:
        groups = sorted(_groups(buffers), key=_first)
        low, size = peak, peak
        for _ in range(_BISECTIONS):
            if top(best) <= size * _NEAR_ENOUGH:
                break
            found = _search(groups, size)
            best, low = found or best, low if found else size + ARENA_ALIGN
            size = (2 * low + top(best)) // 3 // ARENA_ALIGN * ARENA_ALIGN
    return best


def top(offsets: Offsets) -> int:
    return max((offset + buffer.size for buffer, offset in offsets.items()), default=0)


def _peak_loads(buffers: Sequence[Buffer]) -> dict[Buffer, int]:
    """The most bytes that are live at once during each one's life."""
    lives = {buffer: slice(buffer.first + 1, buffer.last + 2) for buffer in buffers}  # inputs live from step -1
    load = np.zeros(max((life.stop for life in lives.values()), default=0), np.int64)
    for buffer, life in lives.items():
        load[life] += buffer.size
    return {buffer: int(load[life].max(initial=0)) for buffer, life in lives.items()}


def _groups(buffers: Iterable[Buffer]) -> list[_Group]:
    groups: dict[Buffer, _Group] = {}
    for buffer in sorted(buffers, key=lambda each: each.pin is None):
        leader, offset = buffer, 0
        while anchor := leader.anchor:
            leader, offset = anchor[0], offset + anchor[1]
        groups.setdefault(leader, [(leader, 0)]).extend([(buffer, offset)] * (buffer is not leader))
    return list(groups.values())


def _first(group: _Group) -> int:
    return min(buffer.first for buffer, _ in group)


def _barred(group: _Group, placed: Iterable[_Placed]) -> list[_Range]:
    """The offsets at which the group would collide with a placed buffer."""
    return [
        (start - at + low, start - at + high)
        for other, start in placed
        for each, at in group
        if max(each.first, other.first) <= min(each.last, other.last)
        for low, high in each.barred.get(other, [(-each.size, other.size)])
    ]


def _gaps(barred: Iterable[_Range], align: int, limit: float) -> Iterator[tuple[int, float]]:
    """The lowest and the highest offset of each free range up to `limit`. The lowest is aligned."""
    offset = 0
    for low, high in sorted(barred):
        if offset <= min(low, limit):
            yield offset, min(low, limit)
        offset = max(offset, aligned(high, align))
    if offset <= limit:
        yield offset, limit


class _Arena:
    """The buffers that are placed so far. They are kept as arrays too, since thousands may be live at once."""

    def __init__(self, capacity: int) -> None:
        self.offsets: Offsets = {}
        self._columns: dict[Buffer, int] = {}
        self._table = np.zeros((4, capacity), np.int64)

    def place(self, buffer: Buffer, offset: int) -> None:
        self._columns[buffer], self.offsets[buffer] = len(self._columns), offset
        self._table[:, self._columns[buffer]] = buffer.first, buffer.last, offset, offset + buffer.size

    def barred(self, buffer: Buffer, at: int) -> list[_Range]:
        """As `_barred`, for one member of a group, and with ranges that overlap joined."""
        firsts, lasts, starts, stops = self._table[:, : len(self._columns)]
        is_met = np.maximum(firsts, buffer.first) <= np.minimum(lasts, buffer.last)
        partners = [(other, self.offsets[other]) for other in buffer.barred if other in self.offsets]
        is_met[[self._columns[other] for other, _ in partners]] = False
        return _barred([(buffer, at)], partners) + _joined(starts[is_met] - at - buffer.size, stops[is_met] - at)


def _joined(lows: Array, highs: Array) -> list[_Range]:
    if len(lows) > _FEW:
        order = np.argsort(lows)
        lows, highs = lows[order], np.maximum.accumulate(highs[order])
        is_apart = highs[:-1] <= lows[1:]
        lows, highs = lows[np.append(True, is_apart)], highs[np.append(is_apart, True)]
    return list(zip(lows.tolist(), highs.tolist(), strict=True))


def _greedily(groups: Sequence[_Group], peak: int) -> Offsets:
    """Each goes to the bottom if that is free, else to the top of `peak`, else to the lowest gap.

    Using both ends keeps the free space in one piece, which is all that a chain of layers needs.
    """
    arena = _Arena(sum(map(len, groups)))
    for group in groups:
        leader, barred = group[0][0], (each for member in group for each in arena.barred(*member))
        lowest = [low for low, _ in _gaps(barred, leader.align, math.inf)]
        highest = (peak - leader.size) // leader.align * leader.align
        offset = highest if lowest[0] and lowest[-1] <= highest else lowest[0]
        for each, at in group:
            arena.place(each, offset + at if each.pin is None else each.pin)
    return arena.offsets


def _search(groups: Sequence[_Group], size: int) -> Offsets | None:
    """Depth first through time, trying both ends of each gap, the outermost first. It gives up before long."""

    def choices(index: int, placed: tuple[_Placed, ...]) -> tuple[tuple[_Placed, ...], list[int]]:
        leader, now = groups[index][0][0], _first(groups[index])
        live, limit = tuple(each for each in placed if each[0].last >= now), size - leader.size
        if (index, live) in seen:
            return live, []
        seen.add((index, live))
        gaps = _gaps(_barred(groups[index], live), leader.align, limit)
        ends = {end for low, high in gaps for end in (low, int(high) // leader.align * leader.align)}
        return live, sorted(ends, key=lambda offset: (min(offset, limit - offset), offset), reverse=True)

    seen: set[tuple[int, tuple[_Placed, ...]]] = set()
    offsets: Offsets = {}
    stack = [choices(0, ())]
    effort = _EFFORT * (len(groups) + 20)
    while stack and effort > 0:
        live, left = stack[-1]
        if not left:
            stack.pop()
            continue
        offset, effort = left.pop(), effort - 1 - len(live)
        members = tuple((each, offset + at) for each, at in groups[len(stack) - 1])
        offsets.update(members)
        if len(stack) == len(groups):
            return offsets
        stack.append(choices(len(stack), live + members))
    return None
