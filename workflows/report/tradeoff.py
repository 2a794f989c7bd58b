"""What other options would make of the same model: RAM against cycles."""

from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass

from microkiln.compiler.interface.cost import OBJECTIVES
from microkiln.compiler.lowering.program import Program
from microkiln.compiler.project.model import model_files
from microkiln.errors import MicrokilnError
from microkiln.workflows.options import CompilerOptions

_LIMITS = 3  # how many RAM limits are tried, between the least RAM and that of the fastest plan

Figures = tuple[int, int, int]  # RAM, cycles and flash


@dataclass
class Alternative:
    options: list[str]  # any one of these flags gives this build
    ram: int
    cycles: int
    flash: int
    is_current: bool


def choices(
    current: Program,
    figures: Figures,
    compile_with: Callable[[CompilerOptions], Program],
    measure: Callable[[Program], Figures],
) -> list[Alternative]:
    """The distinct builds, sorted by RAM. Options that give the same code are measured once."""
    known = {_identity(current): figures}
    found = {figures: Alternative([], *figures, is_current=True)}

    def attempt(option: str, changes: CompilerOptions) -> None:
        with suppress(MicrokilnError):  # a variant that does not fit, or faults, must not cost the report
            if (identity := _identity(program := compile_with(changes))) not in known:
                known[identity] = measure(program)
            choice = found.setdefault(known[identity], Alternative([], *known[identity], is_current=False))
            if "optimize" in changes or not choice.options:
                choice.options.append(option)

    for objective in OBJECTIVES:
        attempt(f"--optimize {objective}", {"optimize": objective})
    least, most = current.least_ram, max(choice.ram for choice in found.values())
    for limit in sorted({-(-(least + (most - least) * step // _LIMITS) // 1024) for step in range(_LIMITS)}):
        if limit * 1024 < most:
            attempt(f"--ram-limit {limit}K", {"ram_limit": limit * 1024})
    return sorted(found.values(), key=lambda choice: (choice.ram, choice.cycles))


def _identity(program: Program) -> Hashable:
    return hash(tuple(model_files(program).values()))
