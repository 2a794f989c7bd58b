"""The int8 GEMM. A tile is two pixels by four channels, and a step takes sixteen inputs."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from microkiln.compiler.backends.helium.addressing import VECTOR, covering
from microkiln.compiler.backends.helium.requantize import OCTET, HeliumEpilogue, HeliumRequantization
from microkiln.compiler.backends.shared.accumulators import Accumulators
from microkiln.compiler.backends.shared.loops import Unrolling
from microkiln.compiler.backends.shared.words import stream_of
from microkiln.compiler.interface.cost import Budget
from microkiln.compiler.interface.kernel import Function
from microkiln.compiler.ir.tensor import Array
from microkiln.templates import Template

_TILE = 4  # channels
_STEPS = {1: 12, 2: 9}  # for tiles of one and two pixels: the unrolled steps that make about 1 KiB of code
_SPARE_VECTORS = {1: 5, 2: 3}  # the registers that such tiles leave free to hold inputs
_STEPS_IN_REACH = 8  # how many steps can be loaded without moving the pointer


@dataclass(frozen=True)
class _Pass:
    """The code for one or two pixels."""

    pixels: int
    unrolling: Unrolling
    held: tuple[int, ...]  # how many of each pixel's first vectors stay in registers
    walks: bool  # whether the pointers move along the columns


@dataclass(frozen=True)
class _Gemm(Template):
    path = "kernels/helium/multiply.S.j2"
    depth: int
    pitch: int
    channels: int
    positions: tuple[int, ...]
    passes: tuple[_Pass, ...]
    epilogue: HeliumEpilogue


def int8_gemm(
    acc: Accumulators, depth: int, pitch: int, pixel_counts: tuple[int, ...], budget: Budget
) -> tuple[Function, Array]:
    """Returns the GEMM and its stream.

    A column is one pixel's inputs. Columns have `depth` bytes, of which any beyond the filters' get no weight, and lie
    `pitch` apart. `pixel_counts` are the sizes of tile to generate.
    """
    positions, requantization = covering(depth, VECTOR), HeliumRequantization.of(acc)
    passes = tuple(_pass(pixels, len(positions), budget) for pixels in pixel_counts)
    template = _Gemm(depth, pitch, len(acc.filters), tuple(positions), passes, requantization.epilogue)
    return Function.of("multiply", template), stream_of(_pack(_vectors(acc, positions), requantization))


def _pass(pixels: int, steps: int, budget: Budget) -> _Pass:
    unrolling = Unrolling.of(steps, 4 if budget.compact_code else _STEPS[pixels])
    spare = min(_SPARE_VECTORS[pixels], pixels * unrolling.head)
    held = tuple(len(range(pixel, spare, pixels)) for pixel in range(pixels))
    return _Pass(pixels, unrolling, held, unrolling.repeats > 0 or steps - min(held) > _STEPS_IN_REACH)


def _vectors(acc: Accumulators, positions: list[int]) -> Array:
    """The weights as [channel, step, lane], with zeros where the first step overlaps the second."""
    flat = acc.filters.reshape(len(acc.filters), -1).astype(np.int8)
    padded = np.pad(flat, ((0, 0), (0, positions[-1] + VECTOR - flat.shape[1])))
    vectors: Array = padded[:, np.add.outer(positions, np.arange(VECTOR))]
    if len(positions) > 1:
        vectors[:, 0, positions[1] :] = 0
    return vectors


def _pack(vectors: Array, requantization: HeliumRequantization) -> Iterator[Array]:
    """The layout "helium-gemm-int8".

    Eight channels make two tiles: the four even ones, then the four odd ones. A tile has 16 weights of each channel for
    each step, then four int32 starts, then the epilogue's `scaling`. The `finishing` of all eight follows.

    Up to four last channels make a single tile, and the very last stands in for any that are missing.
    """
    channels = len(vectors)
    for first in range(0, channels, OCTET):
        repeats = 2 if channels - first <= _TILE else 1
        lanes = np.minimum(first + np.arange(OCTET) // repeats, channels - 1)
        for tile in (lanes[0::2], lanes[1::2])[: 2 // repeats]:
            yield vectors[tile].swapaxes(0, 1)
            yield from (values[tile] for values in (requantization.starts, *requantization.scaling))
        yield from (values[lanes] for values in requantization.finishing)
