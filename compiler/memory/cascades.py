"""Trades time for memory, by running layers in stripes of rows.

A single layer can then write over the input rows that it has finished with. Several layers can take turns, and keep
only a ring of rows of each tensor between them. Either way is a cascade.
"""

import math
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from microkiln.compiler.interface import cost
from microkiln.compiler.interface.kernel import RowWalk
from microkiln.compiler.interface.layer import Layer
from microkiln.compiler.ir.graph import Graph
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.memory.lifetimes import live_bytes, tensor_buffers
from microkiln.compiler.memory.plan import SCRATCH_ALIGN, aligned
from microkiln.compiler.memory.stripes import Overlap, Reach, paced

_MAX_LAYERS = 24  # in one cascade
_MAX_ROWS = 4096  # a layer with more rows always runs whole
_STRIPE_HEIGHTS = (1, 2, 4)  # that are tried for the first layer of a cascade
_SIZE_RATIO = 0.97  # each cascading on offer takes at most this share of the arena of the one before

_Walks = Sequence[tuple[Tensor, RowWalk, Reach]]  # a layer's operands, and how it reads each


@dataclass(frozen=True, eq=False)
class Cascade:
    """One way to run one or more consecutive layers. The simplest runs one layer whole."""

    layers: range
    size: int  # the least arena that it needs
    cycles: int = 0  # what it adds to the time of running each layer whole
    overlap: Overlap | None = None
    rings: Mapping[Tensor, tuple[int, int]] = field(default_factory=dict)  # the number of rows, and the bytes of each
    ends: Sequence[Array] = ()  # if it has rings: for each layer, the rows that are done after each turn


@dataclass(frozen=True)
class Cascading:
    """Cascades that together cover a graph's layers."""

    cascades: Sequence[Cascade] = ()

    @cached_property
    def size(self) -> int:
        return max((cascade.size for cascade in self.cascades), default=0)

    @cached_property
    def cycles(self) -> int:
        return sum(cascade.cycles for cascade in self.cascades)

    @cached_property
    def flash_bytes(self) -> int:
        return sum(cost.STRIPED_LAYER_BYTES * len(cascade.layers) for cascade in self.cascades if cascade.cycles)


def cascadings(graph: Graph, layers: Sequence[Layer], external: Container[Tensor]) -> list[Cascading]:
    """The Pareto front of time against arena size, from the fastest to the smallest."""
    finder = _CascadeFinder(graph, layers, external)
    options = [list(finder.of_one_layer(layer)) for layer in layers]
    smallest = [min(cascade.size for cascade in each) for each in options]
    ceiling = max((each[0].size for each in options), default=0)
    for index, each in enumerate(options):
        # A longer cascade is of use only if it takes in a layer that is near the peak.
        if max(smallest[index : index + _MAX_LAYERS]) * 8 > ceiling:
            each += (found for height in _STRIPE_HEIGHTS for found in finder.starting_at(index, height, smallest))
    least = [0] * (len(layers) + 1)
    for index in reversed(range(len(layers))):
        least[index] = min(max(cascade.size, least[cascade.layers.stop]) for cascade in options[index])
    front = [_fastest(options, ceiling)]
    while front[-1].size > least[0]:
        front.append(_fastest(options, max(least[0], int(front[-1].size * _SIZE_RATIO))))
    return front


def _fastest(options: Sequence[Sequence[Cascade]], size: int) -> Cascading:
    """The fastest cover within that size. `options` has the cascades that start at each layer."""
    cycles = [0.0] * (len(options) + 1)
    best: dict[int, Cascade] = {}
    for index in reversed(range(len(options))):
        fitting = [(c.cycles + cycles[c.layers.stop], c.size, c) for c in options[index] if c.size <= size]
        cycles[index], _, best[index] = min(fitting, key=lambda each: each[:2], default=(np.inf, 0, options[index][0]))
    cascades, index = [], 0
    while index < len(options):
        cascades.append(best[index])
        index = best[index].layers.stop
    return Cascading(cascades)


class _CascadeFinder:
    def __init__(self, graph: Graph, layers: Sequence[Layer], external: Container[Tensor]) -> None:
        self.layers, self.buffers = layers, tensor_buffers(graph, layers, external)
        self.live = live_bytes(self.buffers.values(), len(layers))
        self.walks = [self._walks(layer) for layer in layers]

    def _walks(self, layer: Layer) -> _Walks:
        """A layer that has to run whole has none."""
        kernel = layer.kernel
        if not (kernel and layer.walks_rows and len(layer.outputs) == 1 and layer.output in self.buffers):
            return []
        row_bytes, odd = divmod(layer.output.type.nbytes, kernel.rows)
        if odd or kernel.rows > _MAX_ROWS:
            return []
        walks = zip(layer.operands, kernel.inputs, strict=True)
        return [(tensor, walk, Reach.of(walk, kernel.rows, row_bytes)) for tensor, walk in walks]

    def of_one_layer(self, layer: Layer) -> Iterator[Cascade]:
        """The ways to run a layer alone. The first runs it whole, and leaves its input as it is."""
        step = layer.index
        span, outputs = range(step, step + 1), [self.buffers[t].size for t in layer.outputs if t in self.buffers]
        size = self.live[step] + sum(outputs) + layer.scratch_bytes if layer.walks_rows else 0
        yield Cascade(span, size)
        if not (layer.kernel and (donor := self._donor(span))):
            return
        tensor, reaches = donor
        if len({(reach.input_bytes, reach.taken.tobytes(), reach.needed.tobytes()) for _, reach in reaches}) > 1:
            return
        reach, output = reaches[0][1], layer.output
        if layer.kernel.in_place and (tensor.type.nbytes, tensor.type.size) == (output.type.nbytes, output.type.size):
            overlap = Overlap(tensor, output, output.type.nbytes, output.type.nbytes, in_place=True)
            yield Cascade(span, size - overlap.saving, 0, overlap)
            return
        for height in (1 << bit for bit in range((reach.rows - 1).bit_length())):
            overlap = Overlap(tensor, output, *reach.leads(height), reach=reach, grain=_grain(layer))
            ways = (np.array(reach.ends(distance, overlap.grain)) for distance in (-overlap.below, overlap.above))
            yield Cascade(span, size - overlap.saving, max(_extra_cycles(layer, ends) for ends in ways), overlap)

    def _donor(self, span: range) -> tuple[Tensor, list[tuple[int, Reach]]] | None:
        """The largest input that nothing needs after these layers, and the layers that read it."""
        reads = [(self.buffers.get(t), t, step, reach) for step in span for t, _, reach in self.walks[step]]
        dying = [(each, t) for each, t, *_ in reads if each and each.first < span.start and each.last < span.stop]
        if not dying:
            return None
        buffer, tensor = max(dying, key=lambda pair: pair[0].size)
        return tensor, [(step, reach) for each, _, step, reach in reads if each is buffer]

    def starting_at(self, start: int, height: int, smallest: Sequence[int]) -> Iterator[Cascade]:
        """Cascades of several layers that need less than `smallest`, the least arena of each layer alone."""
        if not self.walks[start] or (first_rows := self.walks[start][0][2].rows) <= height:
            return
        turns, peak = _Turns(height, first_rows), max(smallest[start : start + _MAX_LAYERS])
        for step in range(start, min(start + _MAX_LAYERS, len(self.layers))):
            if not turns.extend(layer := self.layers[step], self.walks[step]):
                return
            span, ends = range(start, step + 1), turns.ends
            kept = [tensor for tensor in ends if self.buffers[tensor].last > step]
            rings = {t: (turns.held[t], t.type.nbytes // int(ends[t][-1])) for t in ends if t not in kept}
            working = turns.scratch + sum(aligned(count * size, SCRATCH_ALIGN) for count, size in rings.values())
            if working >= peak:
                return
            if not rings or step == start:
                continue
            size = self.live[start] + working + sum(tensor.type.nbytes for tensor in kept)
            overlap = self._end_to_end_overlap(span, ends) if layer.output in kept else None
            size -= overlap.saving if overlap else 0
            if size < max(smallest[start : step + 1]):
                yield Cascade(span, size, turns.cycles, overlap, rings, list(ends.values()))

    def _end_to_end_overlap(self, span: range, ends: Mapping[Tensor, Array]) -> Overlap | None:
        """How the last layer's output may be written over the cascade's input."""
        if not (donor := self._donor(span)):
            return None
        (tensor, reaches), output = donor, self.layers[span[-1]].output
        written = ends[output][1:] * (output.type.nbytes // int(ends[output][-1]))
        below = max(reach.lead(ends[self.layers[step].output][:-1], written) for step, reach in reaches)
        return Overlap(tensor, output, below, tensor.type.nbytes)


class _Turns:
    """A cascade that grows layer by layer. In each turn the first does `height` rows, and the others what they can."""

    def __init__(self, height: int, first_rows: int) -> None:
        self._height, self._first_rows = height, first_rows
        self._turns = np.arange(-(-first_rows // height) + 1 + min(first_rows, 4 * _MAX_LAYERS))
        self._read: set[Tensor] = set()
        self.ends: dict[Tensor, Array] = {}  # for each layer's output, the rows that are done after each turn
        self.held: dict[Tensor, int] = {}  # for each, the most rows that are needed at once
        self.cycles = self.scratch = 0

    def extend(self, layer: Layer, walks: _Walks) -> bool:
        """Adds the layer, if it shares a tensor with the earlier ones and can finish within their turns."""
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
            possible = np.minimum(-(-self._turns * self._height * rows // self._first_rows), rows)
        done = paced(possible, -(-self._height * rows // self._first_rows))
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
    """The fewest rows that hold a whole number of the kernel's tiles of pixels."""
    if not (layer.kernel and layer.kernel.pixels > 1):
        return 1
    return layer.kernel.pixels // math.gcd(layer.kernel.pixels, _pixels(layer) // layer.kernel.rows)


def _pixels(layer: Layer) -> int:
    return math.prod(layer.output.shape[:-1])


def _extra_cycles(layer: Layer, ends: Array) -> int:
    """What it costs to run the layer in stripes that end at these rows."""
    assert layer.kernel
    rows = abs(np.diff(ends))
    pixels = rows * (_pixels(layer) // layer.kernel.rows)
    idle = int((-pixels % layer.kernel.pixels).sum()) - -_pixels(layer) % layer.kernel.pixels
    return cost.striping_cycles(int(np.count_nonzero(rows)), max(0, idle) * layer.macs // _pixels(layer))
