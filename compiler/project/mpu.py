"""MPU regions for memories that a Cortex-M's default map takes for devices, where an unaligned access faults."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from microkiln.boards import Board, Memory
from microkiln.errors import Refusal

_DEVICE = (range(0x4000_0000, 0x6000_0000), range(0xA000_0000, 2**32))
_SYSTEM = 0xE000_0000
_REGIONS = 8  # what most MPUs have


@dataclass(frozen=True)
class MpuRegion:
    memory: Memory
    span: range


def device_spans(board: Board, memory: Memory) -> list[range]:
    """The parts of the memory in which the core's unaligned accesses would fault."""
    end = memory.address + memory.size
    parts = (range(max(each.start, memory.address), min(each.stop, end)) for each in _DEVICE)
    return [part for part in parts if part and board.core.mpu]


def mpu_regions(board: Board, memories: Iterable[Memory]) -> tuple[MpuRegion, ...]:
    """Regions that cover exactly the Device parts of the memories, since real devices may lie next to them."""
    regions = []
    for memory in dict.fromkeys(memories):
        problem = f"{memory.name} on {board.name} is Device memory, where the model's unaligned accesses would fault"
        for span in device_spans(board, memory):
            if span.stop > _SYSTEM:
                raise Refusal("device-memory", f"{problem}, and from {_SYSTEM:#x} on it must stay so")
            pieces = _aligned_blocks(span) if board.core.mpu == "armv7-m" else [span]
            regions += [MpuRegion(memory, piece) for piece in pieces]
        if len(regions) > _REGIONS:
            raise Refusal(
                "device-memory",
                f"{problem}, and to change that would take {len(regions)} of the MPU's {_REGIONS} regions. "
                "Give it a size that is a power of two, and an address that is a multiple of that",
            )
    return tuple(regions)


def _aligned_blocks(span: range) -> Iterator[range]:
    """Splits a span into Armv7-M regions: each is a power of two long, and starts at a multiple of its length."""
    while span:
        size = min(span.start & -span.start, 1 << len(span).bit_length() - 1)
        yield span[:size]
        span = span[size:]
