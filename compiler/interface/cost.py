"""What a compilation aims for, and what its choices cost. Only this module knows what the name of each goal means."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from microkiln.errors import Refusal

Objective = Callable[[int, int, int], tuple[int, ...]]  # what to minimise, given cycles, bytes of RAM and of flash

# The powers are rates of exchange: `ram` accepts 8% more time for 1% less RAM, and `balanced` 2% more RAM for 1% less
# time.
OBJECTIVES: dict[str, Objective] = {
    "balanced": lambda cycles, ram, flash: (cycles**2 * ram, flash),
    "speed": lambda cycles, ram, flash: (cycles, ram, flash),
    "ram": lambda cycles, ram, flash: (cycles * ram**8, flash),
    "flash": lambda cycles, ram, flash: (flash, cycles, ram),
}
DEFAULT_GOAL = "balanced"
# Once the size of the arena is fixed, only time and flash are left to trade.
OBJECTIVES_AT_FIXED_RAM = OBJECTIVES["speed"], OBJECTIVES["flash"]

STRIPED_LAYER_BYTES = 80  # the rough flash size of the loop and the table that run a layer in stripes
_CALL_CYCLES = 250  # the time to enter a layer again, and to bring its loop back into a flash cache


def rough_cycles(work: int) -> int:
    """A guess at a CPU kernel's time from its `Operator.work`, to weigh `striping_cycles` against."""
    return work * 4 // 3


def striping_cycles(calls: int, idle_macs: int) -> int:
    """The time that stripes add to a layer: more calls, and MACs that are wasted in part-filled GEMM tiles."""
    return (calls - 1) * _CALL_CYCLES + idle_macs // 2


@dataclass(frozen=True)
class Budget:
    """What a CPU kernel may spend on speed under one goal. The defaults are those of `balanced`.

    The sizes of im2col buffers are targets: a kernel always gets the few columns that one GEMM tile needs.
    """

    compact_code: bool = False  # whether to prefer loops to unrolled and specialised code
    dsp_im2col_bytes: int = 512
    helium_im2col_bytes: int = 1024
    scalar_im2col_bytes: int = 8192  # more, since each of its inputs takes half a word
    widened_inputs: int = 256  # how many inputs a scalar dense layer widens into its scratch at a time
    scratch_price: float = 1 / 16384  # the share of a layer's cycles that a byte beyond `dsp_im2col_bytes` must save
    flash_price: int = 20  # the cycles that a byte of flash must save

    def unrolled(self, steps: int) -> int:
        """How many steps of a loop to unroll, if `steps` of them would be fastest."""
        return max(2, steps // 3) if self.compact_code else steps

    def price(self, cycles: float, scratch_bytes: int, flash_bytes: int) -> float:
        """The cost of a kernel as one figure, in cycles."""
        excess = max(0, scratch_bytes - self.dsp_im2col_bytes)
        return cycles * (1 + excess * self.scratch_price) + flash_bytes * self.flash_price


_BUDGETS = {
    "balanced": Budget(),
    "speed": Budget(
        dsp_im2col_bytes=4096, helium_im2col_bytes=4096, scalar_im2col_bytes=64000, scratch_price=0, flash_price=0
    ),
    "ram": Budget(
        dsp_im2col_bytes=128,
        helium_im2col_bytes=256,
        scalar_im2col_bytes=1024,
        widened_inputs=64,
        scratch_price=1 / 256,
    ),
    "flash": Budget(compact_code=True, flash_price=2000),
}


def budget_for(optimize: str) -> Budget:
    """The budget of the goal that `Region.optimize` names."""
    return _BUDGETS[optimize]


@dataclass(frozen=True)
class Goal:
    optimize: str = DEFAULT_GOAL
    ram_limit: int | None = None
    is_estimate: bool = False  # an estimate's limits apply only to what the NPU needs
    flash_limit: int | None = None  # the planner applies it to schedules alone, since only a build sizes the code
    ram_room: int | None = None  # what the board and other models leave. Unlike a limit, it is not spent on speed
    kernels: str | None = None  # the goal that the kernels favour, if it is not `optimize`
    shares_memory: bool = True  # off for an interpreter, whose kernels cannot work in stripes or skip copies

    @property
    def most_ram(self) -> int | None:
        return min((size for size in (self.ram_limit, self.ram_room) if size is not None), default=None)

    @property
    def kernel_goal(self) -> str:
        return self.kernels or self.optimize

    @property
    def may_spend_ram_on_kernels(self) -> bool:
        """Whether faster kernels should take up the RAM that a limit leaves unused."""
        return self.ram_limit is not None and self.optimize == "balanced" and not self.kernels

    def with_fastest_kernels(self) -> "Goal":
        return replace(self, kernels="speed")

    def with_leanest_kernels(self) -> "Goal":
        """With the kernels that need the least scratch."""
        return replace(self, kernels="ram")

    def rank(self, cycles: int, scheduled_cycles: int, ram: int, flash: int) -> tuple[int, ...]:
        """Orders the plans that fit, the best first. Under a limit, `balanced` wants the fastest of them.

        For speed, the cycles that schedules state come before the total, of which the rest is a guess.
        """
        is_limited = (self.ram_limit, self.flash_limit) != (None, None)
        optimize = "speed" if self.optimize == "balanced" and is_limited else self.optimize
        return scheduled_cycles * (optimize == "speed"), *OBJECTIVES[optimize](cycles, ram, flash)

    @classmethod
    def of(
        cls,
        optimize: str | None,
        ram_limit: int | str | None,
        is_estimate: bool = False,
        flash_limit: int | str | None = None,
    ) -> "Goal":
        if (optimize := optimize or DEFAULT_GOAL) not in OBJECTIVES:
            raise Refusal("usage", f"cannot optimize for {optimize!r}; the choices are {', '.join(OBJECTIVES)}")
        ram, flash = (None if limit is None else _size(limit) for limit in (ram_limit, flash_limit))
        return cls(optimize, ram, is_estimate, flash)


def _size(given: int | str) -> int:
    if not (found := re.fullmatch(r"(\d{1,12})\s*(?:([KMG])i?)?B?", str(given).strip(), re.IGNORECASE)):
        raise Refusal("usage", f"{given!r} is not a size such as 40000, 64K or 1M")
    return int(found[1]) << 10 * " KMG".index((found[2] or " ").upper())
