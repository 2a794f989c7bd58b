"""What the user is told when models barely fit, or do not."""

from collections.abc import Sequence

from microkiln.compiler.project.firmware import require_fit
from microkiln.errors import Refusal
from microkiln.workflows.fitting.attempt import Attempt, Shortage

UNMEASURED = "The code could not be built here, so it is not known whether it fits the board."


def notes(attempts: Sequence[Attempt], chosen: Attempt) -> list[str]:
    """The user asked for what a limit costs, but not for what the board does."""
    wanted = next(each for each in attempts if each.is_within_limits)
    if chosen is wanted:
        return []
    if chosen.goal.optimize != wanted.goal.optimize:
        how = f"with --optimize {chosen.goal.optimize}"
    else:
        how = "to take less RAM" if wanted.lacks_only_ram else "to take less flash"
    memory, board = wanted.shortages[0].memory, wanted.bundle.board
    needs = f"at least {wanted.shortages[0].needed:,} bytes of {memory.name}, and {board.name} has {memory.size:,}"
    return [f"Compiled {how}, which is slower. Otherwise the firmware would need {needs}."]


def beyond_limit(attempts: Sequence[Attempt]) -> Refusal:
    goal, names = attempts[0].goal, [program.graph.name for program in attempts[0].bundle.programs]
    if within_ram := [each for each in attempts if not each.over_ram_limit]:
        what, limit, least = "flash", goal.flash_limit, min(each.bare.footprint for each in within_ram)
    else:
        what, limit, least = "RAM", goal.ram_limit, min(each.ram for each in attempts)
    return Refusal(
        "does-not-fit",
        f"{' and '.join(names)} {'together do' if names[1:] else 'does'} not fit in {limit:,} bytes of {what}; "
        f"the smallest limit that would do is {least:,} (--{what.lower()}-limit {least})",
    )


def beyond_board(smallest: Attempt) -> Refusal:
    try:
        require_fit(*smallest.bundle.programs)
    except Refusal as refusal:  # it knows where else there is room
        return refusal
    if not smallest.bare_shortages:
        hint = "Without the self-test there is room: use --project sources, and your own main"
        return Refusal("does-not-fit", f"{_needs(smallest, smallest.shortages[0], 'self-test')}. {hint}")
    return Refusal("does-not-fit", _needs(smallest, smallest.bare_shortages[0], "main"))


def _needs(attempt: Attempt, shortage: Shortage, main: str) -> str:
    bundle, memory = attempt.bundle, shortage.memory
    names = " and ".join(program.graph.name for program in bundle.programs)
    what, parts = "RAM", "arena, state, stack and variables"
    if memory == bundle.board.flash:
        what, parts = "flash", f"code, constants, start-up code and {main}"
    elif memory not in attempt.pool_memories:
        what, parts = "flash", "constants"
    return (
        f"{names} need{'s' * (len(bundle.models) == 1)} {shortage.needed:,} bytes of {what} at the least, "
        f"for {parts}, but {memory.name} on {bundle.board.name} has {memory.size:,}"
    )
