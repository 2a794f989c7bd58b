"""The arena's buffers, and the layers during which each is live."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from microkiln.compiler.interface.layer import Layer
from microkiln.compiler.ir.graph import Graph
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.memory.plan import ARENA_ALIGN, alignment_of


@dataclass(eq=False)
class Buffer:
    size: int
    align: int
    first: int
    last: int
    pin: int | None = None  # the offset that a layer's layout demands
    anchor: tuple["Buffer", int] | None = None  # a buffer that it lies inside, and its offset there
    # For each buffer that it may overlap, the open ranges in which its offset minus the other's must not lie.
    barred: dict["Buffer", Sequence[tuple[int, int]]] = field(default_factory=dict)

    @property
    def steps(self) -> range:
        return range(self.first, self.last + 1)


def tensor_buffers(graph: Graph, layers: Sequence[Layer], external: Container[Tensor]) -> dict[Tensor, Buffer]:
    """The buffer of each tensor in the arena. A reshape's output shares its input's."""
    tensors: dict[Tensor, Buffer] = {}

    def create(tensor: Tensor, step: int) -> Buffer:
        tensors[tensor] = Buffer(tensor.type.nbytes, alignment_of(tensor), step, step)
        return tensors[tensor]

    def keep(tensor: Tensor, step: int) -> None:
        if tensor in tensors:
            tensors[tensor].last = step

    for port in graph.inputs:
        create(port.tensor, -1)
    for step, layer in enumerate(layers):
        for tensor in layer.operands:
            keep(tensor, step)
            if layer.schedule and tensor in tensors:  # Arm's driver demands this in a .tflite project
                tensors[tensor].align = ARENA_ALIGN
        if layer.kernel:
            for output in (output for output in layer.outputs if output not in external):
                create(output, step)
        elif source := tensors.get(layer.operands[0]):
            if source.size == layer.output.type.nbytes:
                tensors[layer.output] = source
            elif source.size > layer.output.type.nbytes:
                create(layer.output, step).anchor = source, -layer.pieces[0][1]
            else:
                whole = create(layer.output, step)
                for part, offset in layer.pieces:
                    tensors[part].anchor = whole, offset
    for port in graph.outputs:
        keep(port.tensor, len(layers))
    return tensors


def live_bytes(buffers: Iterable[Buffer], steps: int) -> list[int]:
    """The bytes that are live as each layer starts, and finally those that are live after the last layer."""
    changes = [0] * (steps + 2)
    for buffer in set(buffers):
        changes[buffer.first + 1] += buffer.size
        changes[buffer.last + 1] -= buffer.size
    return list(accumulate(changes[:-1]))
