"""What a straight run of instructions costs, on a core that issues them in order."""

import re
from collections.abc import Sequence

from microkiln.boards import CoreTiming
from microkiln.boards.core import DualIssue
from microkiln.boards.instruction import Instruction

_MULTIPLE = ("ldm", "stm", "push", "pop", "vpush", "vpop", "vldm", "vstm")
_SINGLE = ("ldr", "str", "vldr", "vstr")
_SHIFTED = re.compile(r", (lsl|lsr|asr|ror) #\d+$")


def block_cycles(instructions: Sequence[Instruction], timing: CoreTiming) -> int:
    """The cycles of a block, without taken branches and wait states. Every register is ready when it begins."""
    now, after_access, dual = 0, False, timing.dual_issue
    ready: dict[str, int] = {}
    partner: Instruction | None = None  # issued in the last cycle, with room for another
    for instruction in instructions:
        name = instruction.mnemonic
        slow = _by_prefix(timing.slow, name)
        is_access = slow is None and name.startswith(_SINGLE)
        if is_access:
            cycles = timing.next_access if after_access else timing.access
        elif name.startswith(_MULTIPLE):
            cycles = (instruction.listed_words + 1) // 2 if dual else 1 + instruction.listed_words
        else:
            cycles = slow or 1
        after_access = is_access
        if not timing.latencies:
            now += cycles
            continue
        written, read = instruction.dataflow()
        leads = _leads(instruction, read, dual)
        earliest = max((ready[register] + lead for register, lead in leads.items() if register in ready), default=0)
        can_pair = dual is not None and cycles == 1 and not name.startswith((*_MULTIPLE, *dual.alone))
        if dual and partner and can_pair and earliest < now and _go_together(partner, instruction, dual):
            partner = None
        else:
            now, partner = max(now, earliest) + cycles, instruction if can_pair else None
        ready |= dict.fromkeys(written, now - 1 + (_by_prefix(timing.latencies, name) or 1))
    return now


def _by_prefix(table: Sequence[tuple[str, int]], name: str) -> int | None:
    return next((cycles for prefix, cycles in table if name.startswith(prefix)), None)


def _leads(instruction: Instruction, read: list[str], dual: DualIssue | None) -> dict[str, int]:
    """How many cycles ahead of its issue it needs each register. Only the deeper pipeline tells them apart."""
    leads = dict.fromkeys(read, 0)
    if dual and read:
        name = instruction.mnemonic
        if name.startswith(("str", "vstr")):
            leads[read[0]] = -1
        elif late := _by_prefix(dual.late_addends, name):
            leads[read[-1]] = -late
        elif _SHIFTED.search(instruction.operands):
            leads[read[-1]] = 1
        leads |= dict.fromkeys(instruction.address_registers, 1)
    return leads


def _go_together(first: Instruction, second: Instruction, dual: DualIssue) -> bool:
    share_a_unit = any(first.mnemonic.startswith(unit) and second.mnemonic.startswith(unit) for unit in dual.units)
    both_shift = _SHIFTED.search(first.operands) and _SHIFTED.search(second.operands)
    return not (share_a_unit or both_shift or second.mnemonic.startswith(dual.first_only))
