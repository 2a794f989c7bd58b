"""Finds the gaps that the placed buffers leave, for weights that are fetched ahead."""

from collections import defaultdict
from collections.abc import Hashable

import numpy as np

from microkiln.boards.ethos_u.commands import ALIGNMENT
from microkiln.boards.ethos_u.geometry import round_up
from microkiln.compiler.backends.ethos_u.allocation import END, FIRST, LAST, START, Claim

_PERIOD = 16  # claims are indexed in groups of this many steps


class Occupancy:
    """What a memory holds when, for fitting more into its gaps."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._claims: dict[Hashable, Claim] = {}
        self._by_period: dict[int, set[Hashable]] = defaultdict(set)

    @property
    def top(self) -> int:
        return round_up(max((int(each[-1, END]) for each in self._claims.values()), default=0), ALIGNMENT)

    def hold(self, key: Hashable, pieces: Claim, offset: int) -> None:
        self._claims[key] = pieces + np.array([offset, offset, 0, 0])
        for period in _periods(int(pieces[:, FIRST].min()), int(pieces[:, LAST].max())):
            self._by_period[period].add(key)
        self._capacity = max(self._capacity, offset + int(pieces[-1, END]))

    def gap(self, size: int, first: int, last: int, own: Hashable) -> int | None:
        """The lowest offset that is free for those steps, if what `own` holds now is given up."""
        others = set().union(*(self._by_period[period] for period in _periods(first, last))) - {own}
        pieces, offset = np.concatenate([np.zeros((0, 4), int), *(self._claims[key] for key in others)]), 0
        for piece in sorted(pieces[(pieces[:, FIRST] <= last) & (pieces[:, LAST] >= first)].tolist()):
            if piece[START] < offset + size:
                offset = max(offset, round_up(piece[END], ALIGNMENT))
        return offset if offset + size <= self._capacity else None


def _periods(first: int, last: int) -> range:
    return range(first // _PERIOD, last // _PERIOD + 1)
