"""The memory plan that Vela stores in the files that it compiles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

METADATA_NAME = "OfflineMemoryAllocation"
_HEADER_WORDS = 3

Wiring = tuple[Sequence[int], Sequence[int]]  # the indices of some input tensors, and of some output tensors


@dataclass(frozen=True)
class Allocation:
    """The plan as one operator sees it. A tensor that the plan leaves out has the offset -1."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    spared: tuple[tuple[int, int], ...]  # the offset and size of each earlier tensor that is needed after it


def allocations(
    metadata: bytes | memoryview, graph: Wiring, operators: Sequence[Wiring], size_of: Callable[[int], int]
) -> list[Allocation]:
    offsets = np.frombuffer(metadata, "<i4")[_HEADER_WORDS:]
    last_use = {index: position for position, (inputs, _) in enumerate(operators) for index in inputs}
    last_use |= dict.fromkeys(graph[1], len(operators))

    def place(index: int) -> int:
        return int(offsets[index]) if 0 <= index < len(offsets) else -1

    found, live = [], list(graph[0])
    for position, (inputs, outputs) in enumerate(operators):
        live = [index for index in live if last_use.get(index, -1) > position and place(index) >= 0]
        spared = sorted({(place(index), size_of(index)) for index in live})
        found.append(Allocation(tuple(map(place, inputs)), tuple(map(place, outputs)), tuple(spared)))
        live += outputs
    return found
