"""Runs a compiled model's stream with no CPU around it."""

from microkiln.boards.ethos_u.operations import ARENA, CONSTANTS, FAST
from microkiln.simulator.ethos_u.checker import check
from microkiln.simulator.ethos_u.checker.findings import require_no_findings
from microkiln.simulator.ethos_u.footprint import Ints
from microkiln.simulator.ethos_u.interpreter import execute
from microkiln.simulator.ethos_u.memory import BufferBus, MemoryRegion
from microkiln.simulator.ethos_u.program import CommandStream

_SPACING = 1 << 44  # further than any offset reaches


def model_regions(constants: int, arena: int, fast: int | None = None) -> dict[int, MemoryRegion]:
    """Regions of these sizes. Without a fast scratch of its own, region 2 is the arena again."""
    regions = {CONSTANTS: MemoryRegion(0, constants, writable=False), ARENA: MemoryRegion(_SPACING, arena)}
    return regions | {FAST: regions[ARENA] if fast is None else MemoryRegion(2 * _SPACING, fast)}


def run_program(program: CommandStream, constants: bytes, arena: bytearray, fast: bytearray | None = None) -> None:
    """Checks the program, failing on any finding, and then runs it. Inputs and outputs are in `arena`."""
    regions = model_regions(len(constants), len(arena), None if fast is None else len(fast))
    require_no_findings(check(program, regions))
    execute(program, regions, _bus(regions, constants, arena, fast))


def kernel_outputs(program: CommandStream, constants: bytes, arena: bytearray, fast: bytearray | None) -> list[Ints]:
    """Runs the program unchecked, and gives what each kernel operation wrote, by row, column and channel."""
    regions = model_regions(len(constants), len(arena), None if fast is None else len(fast))
    results: list[Ints] = []
    execute(program, regions, _bus(regions, constants, arena, fast), results.append)
    return results


def _bus(regions: dict[int, MemoryRegion], constants: bytes, arena: bytearray, fast: bytearray | None) -> BufferBus:
    buffers = {CONSTANTS: bytearray(constants), ARENA: arena, FAST: arena if fast is None else fast}
    return BufferBus({regions[number].base: buffer for number, buffer in buffers.items()})
