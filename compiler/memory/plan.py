"""Where everything lies in the arena, and which layers run a few rows at a time to make that possible."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise

from microkiln.compiler.interface.layer import Layer
from microkiln.compiler.ir.tensor import Tensor

ARENA_ALIGN = 16
TENSOR_ALIGN = 4
SCRATCH_ALIGN = 8


@dataclass(frozen=True)
class Place:
    """An address in generated code."""

    pointer: str
    offset: int = 0
    is_const: bool = False


@dataclass(frozen=True)
class Strips:
    """Consecutive layers that take turns. `ends` has, before the first turn and after each, the row that each layer
    has come to. A single layer may also go backwards."""

    layers: range
    ends: tuple[tuple[int, ...], ...]

    @property
    def is_backwards(self) -> bool:
        return self.ends[0][0] > 0

    def calls(self) -> Iterator[tuple[int, range]]:
        """Each layer's index and output rows, in order."""
        for before, after in pairwise(self.ends):
            for layer, a, b in zip(self.layers, before, after, strict=True):
                if a != b:
                    yield layer, range(min(a, b), max(a, b))


@dataclass(frozen=True)
class Block:
    """Bytes of the arena that are in use from one layer to another."""

    label: str
    tensor: Tensor | None
    offset: int
    size: int
    first: int
    last: int


@dataclass(frozen=True)
class MemoryPlan:
    arena_bytes: int
    offsets: Mapping[Tensor, int]  # constants, what has a home, and views of those have none
    scratch_offsets: Mapping[Layer, int]
    fast_bytes: int = 0  # of a second pool, which holds nothing between layers
    align: int = ARENA_ALIGN  # of each pool's address and size
    state_bytes: int = 0
    homes: Mapping[Tensor, Place] = field(default_factory=dict)  # outside the arena
    rings: Mapping[Tensor, int] = field(default_factory=dict)  # the rows that are kept, of tensors that are never whole
    strips: tuple[Strips, ...] = ()
    blocks: tuple[Block, ...] = ()

    def place(self, tensor: Tensor) -> Place | None:
        return Place("arena", self.offsets[tensor]) if tensor in self.offsets else self.homes.get(tensor)

    def order(self, layers: int) -> Iterator[int | Strips]:
        """The layers' indices, with each group that runs in strips in the place of its own."""
        owners = {index: strips for strips in self.strips for index in strips.layers}
        for index in range(layers):
            if index not in owners or index == owners[index].layers.start:
                yield owners.get(index, index)


def alignment_of(tensor: Tensor) -> int:
    return max(TENSOR_ALIGN, tensor.type.element_bytes)


def aligned(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment
