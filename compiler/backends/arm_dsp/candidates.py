"""Picks among the kernels that could compute a layer, at the prices that the goal sets."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from microkiln.compiler.interface.cost import Budget
from microkiln.compiler.interface.kernel import Kernel


@dataclass(frozen=True)
class KernelCandidate:
    """One kernel for a layer. Its estimates may leave out what all the candidates share."""

    cycles: float
    flash_bytes: int
    scratch_bytes: int
    build: Callable[[], Kernel | None]  # returns None if it has no epilogue that is exact for this layer


def best(candidates: Iterable[KernelCandidate], budget: Budget) -> Kernel:
    ranked = sorted(candidates, key=lambda each: budget.price(each.cycles, each.scratch_bytes, each.flash_bytes))
    return next(kernel for candidate in ranked if (kernel := candidate.build()))
