"""Multiplies columns of inputs by a layer's filters: two pixels by four channels at a time, sixteen inputs a step."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from microkiln.compiler.backends.helium.addressing import VECTOR, covering
from microkiln.compiler.backends.helium.requantize import OCTET, HeliumEpilogue, HeliumRequantization
from microkiln.compiler.backends.shared.accumulators import Sums
from microkiln.compiler.backends.shared.loops import Unrolling
from microkiln.compiler.backends.shared.words import stream_of
from microkiln.compiler.interface.cost import Budget
from microkiln.compiler.interface.kernel import Function
from microkiln.compiler.ir.tensor import Array
from microkiln.templates import Template

_TILE = 4  # channels
_STEPS = {1: 12, 2: 9}  # by the pixels at a time: how many make two tiles about 1 KiB of code
_SPARE_VECTORS = {1: 5, 2: 3}
_STEPS_IN_REACH = 8  # of a pointer that stands still


@dataclass(frozen=True)
class _Pass:
    """The code for one or two pixels."""

    pixels: int
    unrolling: Unrolling
    held: tuple[int, ...]  # how many of each pixel's first vectors stay in registers
    walks: bool  # whether the pointers move along the columns


@dataclass(frozen=True)
class _Multiply(Template):
    path = "kernels/helium/multiply.S.j2"
    depth: int
    pitch: int
    channels: int
    positions: tuple[int, ...]
    passes: tuple[_Pass, ...]
    form: HeliumEpilogue


def multiply_columns(
    sums: Sums, depth: int, pitch: int, group_sizes: tuple[int, ...], budget: Budget
) -> tuple[Function, Array]:
    """The function and its stream. Columns have `depth` bytes, of which any beyond the filters' count for nothing,
    and lie `pitch` apart. `group_sizes` are the numbers of pixels that it must be able to take at a time."""
    positions, requantization = covering(depth, VECTOR), HeliumRequantization.of(sums)
    passes = tuple(_pass(pixels, len(positions), budget) for pixels in group_sizes)
    template = _Multiply(depth, pitch, len(sums.filters), tuple(positions), passes, requantization.form)
    return Function.of("multiply", template), stream_of(_parts(_vectors(sums, positions), requantization))


def _pass(pixels: int, steps: int, budget: Budget) -> _Pass:
    unrolling = Unrolling.of(steps, 4 if budget.compact_code else _STEPS[pixels])
    spare = min(_SPARE_VECTORS[pixels], pixels * unrolling.head)
    held = tuple(len(range(pixel, spare, pixels)) for pixel in range(pixels))
    return _Pass(pixels, unrolling, held, unrolling.repeats > 0 or steps - min(held) > _STEPS_IN_REACH)


def _vectors(sums: Sums, positions: list[int]) -> Array:
    """The weights as [channel, step, lane], with zeros where the first step overlaps the second."""
    flat = sums.filters.reshape(len(sums.filters), -1).astype(np.int8)
    padded = np.pad(flat, ((0, 0), (0, positions[-1] + VECTOR - flat.shape[1])))
    vectors: Array = padded[:, np.add.outer(positions, np.arange(VECTOR))]
    if len(positions) > 1:
        vectors[:, 0, positions[1] :] = 0
    return vectors


def _parts(vectors: Array, requantization: HeliumRequantization) -> Iterator[Array]:
    """The last channel stands in for those that are missing. Up to four last ones make a single tile."""
    channels = len(vectors)
    for first in range(0, channels, OCTET):
        repeats = 2 if channels - first <= _TILE else 1
        lanes = np.minimum(first + np.arange(OCTET) // repeats, channels - 1)
        for tile in (lanes[0::2], lanes[1::2])[: 2 // repeats]:
            yield vectors[tile].swapaxes(0, 1)
            yield from (values[tile] for values in (requantization.starts, *requantization.scaling))
        yield from (values[lanes] for values in requantization.finishing)
