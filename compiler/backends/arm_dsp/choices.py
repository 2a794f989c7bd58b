"""Picks among the ways to compute a layer, at the prices that the goal sets."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from microkiln.compiler.backends.shared.arm.budgets import STRIP_BYTES
from microkiln.compiler.interface.kernel import Kernel

# Of a byte: beyond a strip's usual scratch, as a share of the layer's time; and of flash, in cycles.
_SCRATCH_PRICE = {"ram": 1 / 256, "balanced": 1 / 16384, "flash": 1 / 16384, "speed": 0}
_FLASH_PRICE = {"ram": 20, "balanced": 20, "flash": 2000, "speed": 0}


@dataclass(frozen=True)
class Candidate:
    """One way to compute a layer. The estimates may leave out what all ways share."""

    cycles: float
    flash_bytes: int
    scratch_bytes: int
    build: Callable[[], Kernel | None]  # None if its requantisation cannot be proved


def best(choices: Iterable[Candidate], optimize: str) -> Kernel:
    def price(choice: Candidate) -> float:
        excess = max(0, choice.scratch_bytes - STRIP_BYTES[optimize])
        return choice.cycles * (1 + excess * _SCRATCH_PRICE[optimize]) + choice.flash_bytes * _FLASH_PRICE[optimize]

    return next(kernel for choice in sorted(choices, key=price) if (kernel := choice.build()))
