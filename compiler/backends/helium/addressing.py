"""Vector loads and stores reach only 127 bytes from their pointer. This plans when the pointer has to move."""

from collections.abc import Sequence
from dataclasses import dataclass

VECTOR = 16  # bytes
REACH = 127


@dataclass(frozen=True)
class PointerUse:
    """The pointer moves by `before`, is used with `offset`, and then moves by `after`."""

    before: int
    offset: int
    after: int = 0


@dataclass(frozen=True)
class PointerWalk:
    start: int  # where the pointer has to be at first
    accesses: tuple[PointerUse, ...]

    @classmethod
    def over(cls, positions: Sequence[int], advance: int | None = None) -> "PointerWalk":
        """Plans accesses at these offsets. With `advance`, the pointer ends that far from its start."""
        runs: list[list[int]] = []
        for position in positions:
            if runs and max(*runs[-1], position) - min(*runs[-1], position) <= 2 * REACH:
                runs[-1].append(position)
            else:
                runs.append([position])
        # An access at offset 0 can move the pointer afterwards for free, so each base is near its run's last.
        bases = [min(max(run[-1], max(run) - REACH), min(run) + REACH) for run in runs]
        accesses = [
            PointerUse(0 if index else base - previous, position - base)
            for run, base, previous in zip(runs, bases, bases[:1] + bases, strict=False)
            for index, position in enumerate(run)
        ]
        if accesses and advance is not None:
            accesses[-1] = PointerUse(accesses[-1].before, accesses[-1].offset, bases[0] + advance - bases[-1])
        return cls(bases[0] if bases else 0, tuple(accesses))


def covering(size: int, step: int) -> list[int]:
    """The starts of pieces of `step` that cover `size` and no more. The first two overlap where they must."""
    return [0, *range((size - 1) % step + 1, size, step)]
