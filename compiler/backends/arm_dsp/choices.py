"""Picks among the ways to compute a layer, at the prices that the goal sets."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from microkiln.compiler.interface.cost import Budget
from microkiln.compiler.interface.kernel import Kernel


@dataclass(frozen=True)
class Candidate:
    """One way to compute a layer. The estimates may leave out what all ways share."""

    cycles: float
    flash_bytes: int
    scratch_bytes: int
    build: Callable[[], Kernel | None]  # None if its requantisation cannot be proved


def best(choices: Iterable[Candidate], budget: Budget) -> Kernel:
    ranked = sorted(choices, key=lambda choice: budget.price(choice.cycles, choice.scratch_bytes, choice.flash_bytes))
    return next(kernel for choice in ranked if (kernel := choice.build()))
