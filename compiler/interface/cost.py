"""What a compilation aims for: an objective, and limits on memory."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from microkiln.errors import Refusal

# What each minimises, from cycles, bytes of RAM and bytes of flash. The powers are rates of exchange: `ram` accepts
# 8% more time for 1% less RAM, and `balanced` 2% more RAM for 1% less time.
OBJECTIVES: dict[str, Callable[[int, int, int], tuple[int, ...]]] = {
    "balanced": lambda cycles, ram, flash: (cycles**2 * ram, flash),
    "speed": lambda cycles, ram, flash: (cycles, ram, flash),
    "ram": lambda cycles, ram, flash: (cycles * ram**8, flash),
    "flash": lambda cycles, ram, flash: (flash, cycles, ram),
}


@dataclass(frozen=True)
class Goal:
    optimize: str = "balanced"
    ram_limit: int | None = None
    is_estimate: bool = False  # then the limits are on what the NPU needs
    flash_limit: int | None = None  # here on the schedules alone, since only a build shows the size of code
    ram_room: int | None = None  # that the board and other models leave. Unlike a limit, it is not spent on speed
    kernels: str | None = None  # what they favour, if not `optimize`
    shares_memory: bool = True  # an interpreter's kernels cannot work in strips or skip copies

    @property
    def most_ram(self) -> int | None:
        return min((size for size in (self.ram_limit, self.ram_room) if size is not None), default=None)

    @classmethod
    def of(
        cls,
        optimize: str | None,
        ram_limit: int | str | None,
        is_estimate: bool = False,
        flash_limit: int | str | None = None,
    ) -> "Goal":
        if (optimize := optimize or "balanced") not in OBJECTIVES:
            raise Refusal("usage", f"cannot optimize for {optimize!r}; the choices are {', '.join(OBJECTIVES)}")
        ram, flash = (None if limit is None else _size(limit) for limit in (ram_limit, flash_limit))
        return cls(optimize, ram, is_estimate, flash)


def _size(given: int | str) -> int:
    if not (found := re.fullmatch(r"(\d{1,12})\s*(?:([KMG])i?)?B?", str(given).strip(), re.IGNORECASE)):
        raise Refusal("usage", f"{given!r} is not a size such as 40000, 64K or 1M")
    return int(found[1]) << 10 * " KMG".index((found[2] or " ").upper())
