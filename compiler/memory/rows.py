"""The arithmetic of running layers a few rows at a time."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from microkiln.compiler.interface.kernel import RowWalk
from microkiln.compiler.ir.tensor import Array


@dataclass(frozen=True, eq=False)
class Reach:
    """By the number of output rows that are done: the input rows that this took, and the first that is still needed."""

    taken: Array
    needed: Array
    input_bytes: int  # of a row
    output_bytes: int

    @staticmethod
    @lru_cache(maxsize=1024)
    def of(walk: RowWalk, rows: int, output_bytes: int) -> "Reach":
        spans = [walk.needed_by(row) for row in range(rows)]
        taken = np.maximum.accumulate([0, *(span.stop for span in spans)])
        starts = [*(span.start if span else walk.rows for span in spans), walk.rows]
        return Reach(taken, np.minimum.accumulate(starts[::-1])[::-1], walk.row_bytes, output_bytes)

    @property
    def rows(self) -> int:
        return len(self.taken) - 1

    def lead(self, before: Array, written: Array) -> int:
        """How far below its input an output must start, if it has `written` bytes by the end of turns that began
        with the reader at the rows `before`."""
        return max(1, int((written - self.needed[before] * self.input_bytes).max()))

    def leads(self, strip: int) -> tuple[int, int]:
        """How far below, or else above, its input the output must start for strips of at least that many rows."""
        rows = np.arange(self.rows)
        below = self.lead(rows, np.minimum(rows + strip, self.rows) * self.output_bytes)
        above = self.taken[1:] * self.input_bytes - np.maximum(rows + 1 - strip, 0) * self.output_bytes
        return below, max(1, int(above.max()))

    def ends(self, distance: int, grain: int) -> list[int]:
        """The longest strips for an output that starts that far above its input, in whole grains of rows where they
        can be. From above they go backwards."""

        def length(room: int, left: int) -> int:
            return left if room >= left else max(1, room // grain * grain or room)

        if distance < 0:
            ends = [0]
            while (row := ends[-1]) < self.rows:
                free = int(self.needed[row]) * self.input_bytes - distance
                ends.append(row + length(free // self.output_bytes - row, self.rows - row))
            return ends
        ends = [self.rows]
        while row := ends[-1]:
            kept = int(self.taken[row]) * self.input_bytes - distance
            ends.append(row - length(row + -kept // self.output_bytes, row))
        return ends

    def possible(self, available: Array) -> Array:
        """The output rows that so many input rows allow."""
        return np.searchsorted(self.taken, available, "right") - 1


def paced(possible: Array, pace: int) -> Array:
    """As many rows by each turn as are possible, with at most `pace` in any one."""
    steady = pace * np.arange(len(possible))
    return np.minimum.accumulate(np.concatenate([[0], possible[1:]]) - steady) + steady
