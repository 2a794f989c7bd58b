"""Turns layers, and the way in which they are to run, into a plan of the arena."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from microkiln.compiler.interface.kernel import Schedule
from microkiln.compiler.interface.layer import Layer
from microkiln.compiler.ir.graph import Graph
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.memory.cascades import Cascade
from microkiln.compiler.memory.cascading import Cascading
from microkiln.compiler.memory.lifetimes import Buffer, tensor_buffers
from microkiln.compiler.memory.packing import Offsets, pack, top
from microkiln.compiler.memory.plan import ARENA_ALIGN, SCRATCH_ALIGN, Block, MemoryPlan, Place, Strips, aligned
from microkiln.errors import Refusal


def plan_memory(
    graph: Graph,
    layers: Sequence[Layer],
    homes: Mapping[Tensor, Place],
    staging: Cascading,
    least: int,
    cache_line: int,
) -> MemoryPlan:
    """Pools are whole cache lines, so that maintaining the cache for them touches nothing else. `least` is the size
    to aim for."""
    tensors = tensor_buffers(graph, layers, homes)
    pinned, scratch = _pinned(layers, tensors), {}
    for step, layer in enumerate(layers):
        if layer.schedule:
            scratch[layer] = _block(step, layer, layer.schedule, tensors)
        elif layer.scratch_bytes:
            scratch[layer] = Buffer(layer.scratch_bytes, SCRATCH_ALIGN, step, step)
    working = [_chain(stage, layers, tensors, scratch) for stage in staging.stages if stage.rings]
    for overlap in (stage.overlap for stage in staging.stages if stage.overlap):
        before, after = tensors[overlap.input], tensors[overlap.output]
        barred = [(-overlap.below, 0), (0, overlap.above)] if overlap.in_place else [(-overlap.below, overlap.above)]
        after.barred[before], before.barred[after] = barred, [(-high, -low) for low, high in barred]

    buffers = list(dict.fromkeys([*pinned, *working, *scratch.values(), *tensors.values()]))
    offsets = pack(buffers, least if staging.stages else None)
    layouts, align = [layer.layout for layer in layers if layer.layout], max(ARENA_ALIGN, cache_line)
    fast = [each.fast_bytes for layer in layers for each in (layer.layout, layer.schedule) if each]
    return MemoryPlan(
        aligned(max([top(offsets), *(layout.size for layout in layouts)]), align),
        {tensor: offsets[buffer] for tensor, buffer in tensors.items()},
        {layer: offsets[buffer] for layer, buffer in scratch.items()},
        aligned(max(fast, default=0), align),
        align,
        homes=homes,
        rings={tensor: rows for stage in staging.stages for tensor, (rows, _) in stage.rings.items()},
        strips=tuple(strips for stage in staging.stages for strips in _strips(stage, tensors, offsets)),
        blocks=tuple(_blocks(layers, tensors, scratch, offsets)),
    )


def _chain(
    stage: Cascade, layers: Sequence[Layer], tensors: dict[Tensor, Buffer], scratch: dict[Layer, Buffer]
) -> Buffer:
    """Whatever its layers touch is live throughout. One buffer holds its rings, and the scratch that they share."""
    first, last, members = stage.layers[0], stage.layers[-1], layers[stage.layers.start : stage.layers.stop]
    working = Buffer(max(layer.scratch_bytes for layer in members), SCRATCH_ALIGN, first, last)
    for layer in members:
        for buffer in (tensors[tensor] for tensor in (*layer.operands, layer.output) if tensor in tensors):
            buffer.first, buffer.last = min(buffer.first, first), max(buffer.last, last)
        if layer in scratch:
            scratch[layer].anchor = working, 0
    for tensor, (rows, row_bytes) in stage.rings.items():
        offset = aligned(working.size, SCRATCH_ALIGN)
        tensors[tensor].size, tensors[tensor].anchor = rows * row_bytes, (working, offset)
        working.size = offset + rows * row_bytes
    return working


def _strips(stage: Cascade, tensors: Mapping[Tensor, Buffer], offsets: Offsets) -> Iterator[Strips]:
    """A single layer's are as long as the distance that it was given allows."""
    if stage.rings:
        yield Strips(stage.layers, tuple(dict.fromkeys(map(tuple, np.stack(stage.ends, 1).tolist()))))
    elif stage.overlap and stage.overlap.reach:
        before, after = tensors[stage.overlap.input], tensors[stage.overlap.output]
        distance = offsets[after] - offsets[before]
        if (
            -after.size < distance < before.size
            and len(ends := stage.overlap.reach.ends(distance, stage.overlap.grain)) > 2
        ):
            yield Strips(stage.layers, tuple((end,) for end in ends))


def _blocks(
    layers: Sequence[Layer], tensors: Mapping[Tensor, Buffer], scratch: Mapping[Layer, Buffer], offsets: Offsets
) -> Iterator[Block]:
    named: dict[Buffer, tuple[str, Tensor | None]] = {each: (t.name, t) for t, each in reversed(list(tensors.items()))}
    named |= {each: (f"scratch of layer {layer.index}", None) for layer, each in scratch.items()}
    for each, (label, tensor) in named.items():
        first, last = (min(max(step, 0), len(layers) - 1) for step in (each.first, each.last))
        if each.steps:
            yield Block(label, tensor, offsets[each], each.size, first, last)
    for step, layer in enumerate(layers):
        if layer.layout:
            yield from (
                Block(f"scratch of layer {step}", None, s.start, len(s), step, step) for s in layer.layout.written()
            )


def _block(step: int, layer: Layer, schedule: Schedule, tensors: dict[Tensor, Buffer]) -> Buffer:
    """While the layer runs, its block stands for the tensors in it."""
    block = Buffer(schedule.size, ARENA_ALIGN, step, step)
    for tensor, offset in zip((*layer.operands, *layer.outputs), (*schedule.inputs, *schedule.outputs), strict=True):
        if offset is not None:
            member = tensors[tensor]
            if member.pin is not None:
                raise _contradiction(layer)
            member.first, member.last = (step + 1, member.last) if member.first == step else (member.first, step - 1)
            member.anchor = block, offset
    return block


def _pinned(layers: Sequence[Layer], tensors: dict[Tensor, Buffer]) -> list[Buffer]:
    """Pins the tensors that layouts place, and adds buffers for what else those layers write."""
    pinned: dict[Buffer, Layer] = {}
    for step, layer in enumerate(layers):
        for tensor, offset in layer.pins:
            if tensors[tensor].pin not in (None, offset):
                raise _contradiction(layer)
            tensors[tensor].pin = offset
            pinned[tensors[tensor]] = layer
        for span in layer.layout.written() if layer.layout else ():
            pinned[Buffer(len(span), 1, step, step, span.start)] = layer
    live: list[Buffer] = []
    for late in sorted(pinned, key=lambda buffer: (buffer.first, buffer.last)):
        live = [early for early in live if early.last >= late.first]
        for early in live:
            assert early.pin is not None and late.pin is not None
            # Only a layer with a layout may write over its own inputs.
            handed_over = early.last == late.first >= 0 and layers[late.first].layout
            if -early.size < early.pin - late.pin < late.size and not handed_over:
                raise _contradiction(pinned[late])
        live.append(late)
    return list(pinned)


def _contradiction(layer: Layer) -> Refusal:
    return Refusal("invalid-model", f"the model's own memory plan contradicts itself at {layer}")
