"""The ways to run layers in less memory: writing over the input, and taking turns through rings of rows."""

import math
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from microkiln.compiler.interface.kernel import RowWalk
from microkiln.compiler.interface.layer import Layer
from microkiln.compiler.ir.graph import Graph
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.memory.lifetimes import live_bytes, tensor_buffers
from microkiln.compiler.memory.plan import SCRATCH_ALIGN, aligned
from microkiln.compiler.memory.rows import Reach, paced

MAX_CHAIN = 24  # layers that take turns
_MAX_ROWS = 4096
_CALL_CYCLES = 250  # to enter a layer again, and to bring its loop back into a flash cache

_Walks = Sequence[tuple[Tensor, RowWalk, Reach]]  # a layer's operands, and how it reads each


@dataclass(frozen=True)
class Overlap:
    """The output may start `below` bytes or more under the input, or `above` or more over it."""

    input: Tensor
    output: Tensor
    below: int
    above: int
    in_place: bool = False  # or at the same address
    reach: Reach | None = None  # of a single layer, whose strips follow from the distance
    grain: int = 1

    @property
    def saving(self) -> int:
        before, after = self.input.type.nbytes, self.output.type.nbytes
        if self.in_place:
            return after
        spans = [max(after, self.below + before), *[max(before, self.above + after)] * (self.reach is not None)]
        return max(0, before + after - max(spans))


@dataclass(frozen=True, eq=False)
class Cascade:
    """One way to run some consecutive layers."""

    layers: range
    size: int  # of the arena, at least
    cycles: int = 0  # more than whole layers take
    overlap: Overlap | None = None
    rings: Mapping[Tensor, tuple[int, int]] = field(default_factory=dict)  # rows kept, and the bytes of each
    ends: Sequence[Array] = ()  # of a chain: the rows that each layer has done, by turn


class StageFinder:
    def __init__(self, graph: Graph, layers: Sequence[Layer], homes: Container[Tensor]) -> None:
        self.layers, self.buffers = layers, tensor_buffers(graph, layers, homes)
        self.live = live_bytes(self.buffers.values(), len(layers))
        self.walks = [self._walks(layer) for layer in layers]

    def _walks(self, layer: Layer) -> _Walks:
        """Empty for a layer that has to run whole."""
        kernel = layer.kernel
        if not (kernel and layer.walks_rows and len(layer.outputs) == 1 and layer.output in self.buffers):
            return []
        row_bytes, odd = divmod(layer.output.type.nbytes, kernel.rows)
        if odd or kernel.rows > _MAX_ROWS:
            return []
        walks = zip(layer.operands, kernel.inputs, strict=True)
        return [(tensor, walk, Reach.of(walk, kernel.rows, row_bytes)) for tensor, walk in walks]

    def single(self, layer: Layer) -> Iterator[Cascade]:
        """The first runs it whole, beside its input."""
        step = layer.index
        span, outputs = range(step, step + 1), [self.buffers[t].size for t in layer.outputs if t in self.buffers]
        size = self.live[step] + sum(outputs) + layer.scratch_bytes if layer.walks_rows else 0
        yield Cascade(span, size)
        if not (layer.kernel and (spent := self._spent(span))):
            return
        tensor, reaches = spent
        if len({(reach.input_bytes, reach.taken.tobytes(), reach.needed.tobytes()) for _, reach in reaches}) > 1:
            return
        reach, output = reaches[0][1], layer.output
        if layer.kernel.in_place and (tensor.type.nbytes, tensor.type.size) == (output.type.nbytes, output.type.size):
            overlap = Overlap(tensor, output, output.type.nbytes, output.type.nbytes, in_place=True)
            yield Cascade(span, size - overlap.saving, 0, overlap)
            return
        for strip in (1 << bit for bit in range((reach.rows - 1).bit_length())):
            overlap = Overlap(tensor, output, *reach.leads(strip), reach=reach, grain=_grain(layer))
            ways = (np.array(reach.ends(distance, overlap.grain)) for distance in (-overlap.below, overlap.above))
            yield Cascade(span, size - overlap.saving, max(_extra_cycles(layer, ends) for ends in ways), overlap)

    def _spent(self, span: range) -> tuple[Tensor, list[tuple[int, Reach]]] | None:
        """The largest input that nothing needs after these layers, and those of them that read it."""
        reads = [(self.buffers.get(t), t, step, reach) for step in span for t, _, reach in self.walks[step]]
        spent = [(each, t) for each, t, *_ in reads if each and each.first < span.start and each.last < span.stop]
        if not spent:
            return None
        buffer, tensor = max(spent, key=lambda pair: pair[0].size)
        return tensor, [(step, reach) for each, _, step, reach in reads if each is buffer]

    def chains(self, start: int, pace: int, smallest: Sequence[int]) -> Iterator[Cascade]:
        """Those from that layer on which beat `smallest`, the least that each layer takes alone."""
        if not self.walks[start] or (first_rows := self.walks[start][0][2].rows) <= pace:
            return
        chain, peak = _Chain(pace, first_rows), max(smallest[start : start + MAX_CHAIN])
        for step in range(start, min(start + MAX_CHAIN, len(self.layers))):
            if not chain.extend(layer := self.layers[step], self.walks[step]):
                return
            span, ends = range(start, step + 1), chain.ends
            kept = [tensor for tensor in ends if self.buffers[tensor].last > step]
            rings = {t: (chain.held[t], t.type.nbytes // int(ends[t][-1])) for t in ends if t not in kept}
            working = chain.scratch + sum(aligned(count * size, SCRATCH_ALIGN) for count, size in rings.values())
            if working >= peak:
                return
            if not rings or step == start:
                continue
            size = self.live[start] + working + sum(tensor.type.nbytes for tensor in kept)
            overlap = self._chain_overlap(span, ends) if layer.output in kept else None
            size -= overlap.saving if overlap else 0
            if size < max(smallest[start : step + 1]):
                yield Cascade(span, size, chain.cycles, overlap, rings, list(ends.values()))

    def _chain_overlap(self, span: range, ends: Mapping[Tensor, Array]) -> Overlap | None:
        if not (spent := self._spent(span)):
            return None
        (tensor, reaches), output = spent, self.layers[span[-1]].output
        written = ends[output][1:] * (output.type.nbytes // int(ends[output][-1]))
        below = max(reach.lead(ends[self.layers[step].output][:-1], written) for step, reach in reaches)
        return Overlap(tensor, output, below, tensor.type.nbytes)


class _Chain:
    """Layers that take turns. In each turn the first does `pace` rows, and each later one what that allows."""

    def __init__(self, pace: int, first_rows: int) -> None:
        self._pace, self._first_rows = pace, first_rows
        self._turns = np.arange(-(-first_rows // pace) + 1 + min(first_rows, 4 * MAX_CHAIN))
        self._read: set[Tensor] = set()
        self.ends: dict[Tensor, Array] = {}  # of each layer's output: the rows that are done, by turn
        self.held: dict[Tensor, int] = {}  # the most of its rows that are needed at once
        self.cycles = self.scratch = 0

    def extend(self, layer: Layer, walks: _Walks) -> bool:
        """Whether the layer can join. It must share a tensor with the chain, and finish within its turns."""
        ends = self.ends
        inner = [(tensor, walk, reach) for tensor, walk, reach in walks if tensor in ends]
        if not walks or any(walk.rows != ends[tensor][-1] or walk.rows == 1 for tensor, walk, _ in inner):
            return False
        if ends and not inner and self._read.isdisjoint(layer.operands):
            return False
        rows = walks[0][2].rows
        if inner:
            possible = np.minimum.reduce([reach.possible(ends[tensor]) for tensor, _, reach in inner])
        else:
            possible = np.minimum(-(-self._turns * self._pace * rows // self._first_rows), rows)
        done = paced(possible, -(-self._pace * rows // self._first_rows))
        if done[-1] < rows:
            return False
        self._read.update(layer.operands)
        ends[layer.output], self.held[layer.output] = done, int(np.diff(done).max())
        for tensor, _, reach in inner:
            self.held[tensor] = max(self.held[tensor], int((ends[tensor][1:] - reach.needed[done[:-1]]).max()))
        self.cycles += _extra_cycles(layer, done)
        self.scratch = max(self.scratch, layer.scratch_bytes)
        return True


def _grain(layer: Layer) -> int:
    """A kernel that multiplies works on several pixels at once. So many rows hold whole blocks of them."""
    if not (layer.kernel and layer.kernel.pixels > 1):
        return 1
    return layer.kernel.pixels // math.gcd(layer.kernel.pixels, _pixels(layer) // layer.kernel.rows)


def _pixels(layer: Layer) -> int:
    return math.prod(layer.output.shape[:-1])


def _extra_cycles(layer: Layer, ends: Array) -> int:
    """Of more calls than one, and of the blocks that they leave part-filled."""
    assert layer.kernel
    rows = abs(np.diff(ends))
    pixels = rows * (_pixels(layer) // layer.kernel.rows)
    idle = int((-pixels % layer.kernel.pixels).sum()) - -_pixels(layer) % layer.kernel.pixels
    return (int(np.count_nonzero(rows)) - 1) * _CALL_CYCLES + max(0, idle) * layer.macs // _pixels(layer) // 2
