"""The GEMM of convolutions and dense layers, and the stream of constants that it reads.

Weights are *mixed* where the bounds allow: those of two channels share a half-word as 256 * second + first, which SMLAD
takes without unpacking. Subtracting the first channel's accumulator then leaves 256 times the second's.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from microkiln.compiler.backends.arm_dsp import requantize
from microkiln.compiler.backends.arm_dsp.packing import MIXED_GAIN, can_mix, halves, paired
from microkiln.compiler.backends.arm_dsp.requantize import DspEpilogue, DspRequantization
from microkiln.compiler.backends.shared.accumulators import Accumulators
from microkiln.compiler.backends.shared.arm.im2col import widened_order
from microkiln.compiler.backends.shared.arm.rows import Gemm, Spacing
from microkiln.compiler.backends.shared.loops import Unrolling, largest_divisor
from microkiln.compiler.backends.shared.words import WORD, words
from microkiln.compiler.interface.cost import Budget
from microkiln.compiler.interface.kernel import Function
from microkiln.compiler.ir.tensor import Array
from microkiln.templates import Template


@dataclass(frozen=True)
class GemmTile:
    """The pixels and channels that are accumulated together, and the form of their inputs."""

    pixels: int
    lanes: int  # channels
    widened: bool  # whether the inputs are 16-bit, or bytes as they are stored
    steps: int  # as many unrolled steps as keep the loop near 1 KiB
    is_long: bool = False  # whether the accumulators have 64 bits

    def cycles(self, inputs: int, channels: int) -> float:
        """An estimate for one pixel, without the work that is the same for every tile."""
        widths = [self.lanes] * (channels // self.lanes) + [channels % self.lanes] * (channels % self.lanes > 0)
        loads = 1 + self.pixels + (self.lanes > 6) if self.widened else 2.5
        step = sum(loads + 2 * -(-lanes // 2) + self.pixels * lanes for lanes in widths)
        return (step * inputs / 2 + 11 * len(widths) + 3 * channels + 22) / self.pixels

    def unrolling(self, steps: int, channels: int, budget: Budget) -> Unrolling:
        """Fewer channels leave room for more steps. Only a pair of pixels needs a first step of its own."""
        pairs = -(-min(channels, self.lanes) // 2)
        most = budget.unrolled(min(self.steps * (self.lanes // 2) // pairs, 24))
        plain, body = Unrolling.of(steps, most), largest_divisor(steps, most)
        return Unrolling(0, body, steps // body) if self.pixels == 1 and steps // body < plain.repeats else plain

    def code_bytes(self, inputs: int, channels: int, budget: Budget) -> int:
        """An estimate of the size of its assembly."""
        steps = min(inputs // 2, budget.unrolled(self.steps) * (1 if self.widened else 2))
        lanes = min(channels, self.lanes) + (channels % self.lanes if channels > self.lanes else 0)
        return lanes * (steps * (4 * self.pixels + 4) + 16 * self.pixels + 12)


PAIR, SINGLE, VECTOR = GemmTile(2, 4, True, 18), GemmTile(1, 8, True, 14), GemmTile(1, 6, False, 9)
LONG = GemmTile(1, 4, True, 20, is_long=True)


@dataclass(frozen=True)
class _Gemm(Template):
    path = "kernels/arm_dsp/multiply.S.j2"
    widened: bool
    pixel_counts: tuple[int, ...]
    lanes: int
    channels: int
    spacing: Spacing
    unrolling: Unrolling
    tail_bytes: int
    mixed: bool
    lowered_by: int  # subtracted from every weight so that it fits in a byte
    total_body: int  # the unrolled steps of the loop that totals the inputs, to correct for `lowered_by`
    epilogue: DspEpilogue


def build_gemm(
    acc: Accumulators, tile: GemmTile, slots: Array, spacing: Spacing, budget: Budget, *, odd_pixels: bool = False
) -> Gemm:
    """`slots` says which of a filter's inputs each place in a pixel's window holds, with -1 for an unused place."""
    tail, steps = (0, len(slots) // 2) if tile.widened else (len(slots) % WORD, len(slots) // WORD)
    if not tile.widened:  # a last, partial word is read together with the bytes before it, which get no weight
        slots = np.insert(slots, len(slots) - tail, [-1] * (-tail % WORD))
        slots = slots[widened_order(len(slots))]
    weights = np.where(slots < 0, 0, acc.filters.reshape(len(acc.filters), -1)[:, slots])
    lowered_by = max(0, int(weights.max()) - 127) + min(0, int(weights.min()) + 128)
    weights -= lowered_by
    mixed, requantization = (False, requantize.long(acc)) if tile.is_long else _choose_mixing(acc, weights)
    template = _Gemm(
        tile.widened,
        (2, 1) if tile.pixels == 2 and odd_pixels else (tile.pixels,),
        tile.lanes,
        len(weights),
        spacing,
        tile.unrolling(steps, len(weights), budget),
        tail,
        mixed,
        lowered_by,
        largest_divisor(steps, 8),
        requantization.epilogue,
    )
    stream = words(_pack(weights, tile.lanes, mixed, requantization))
    return Gemm(Function.of("multiply", template), stream, tile.pixels)


def _choose_mixing(acc: Accumulators, weights: Array) -> tuple[bool, DspRequantization]:
    """Whether the weights can be mixed, and the requantisation that goes with that."""
    second = np.arange(len(weights)) % 2
    if can_mix(*_pairs(weights)) and (requantization := requantize.cheapest(acc, second * MIXED_GAIN)):
        return True, requantization
    requantization = requantize.cheapest(acc, 0 * second)
    assert requantization is not None
    return False, requantization


def _pairs(weights: Array) -> tuple[Array, Array]:
    """The even channels and the odd ones."""
    even = np.pad(weights, ((0, len(weights) % 2), (0, 0)))
    return even[0::2], even[1::2]


def _pack(weights: Array, lanes: int, mixed: bool, requantization: DspRequantization) -> Iterator[Array]:
    """The layout "dsp-gemm".

    For each tile of `lanes` channels, of which the last may have fewer:
    - the channels' starts;
    - for each two inputs, a word for each two channels, whose halves `paired` makes from one input's two weights;
    - each channel's parameters for the epilogue.
    """
    packed = paired(*_pairs(weights), mixed)
    steps = halves(packed[:, 0::2], packed[:, 1::2])
    starts = requantization.starts.copy()
    if mixed:  # the first channel's accumulator will be subtracted from the second's
        starts[1::2] += starts[:-1:2]
    for first in range(0, len(weights), lanes):
        yield starts[first : first + lanes]
        yield steps[first // 2 : (first + lanes) // 2].T
        yield requantization.parameters[first : first + lanes]
