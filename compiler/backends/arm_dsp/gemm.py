"""The matrix product at the heart of convolutions and dense layers, and the stream of constants that it reads.

Each word of weights holds two inputs of two channels. Where the bounds allow, the second channel's weights are
mixed in, as 256 * second + first, so that the word feeds SMLAD as it is; its sum comes out 256 times too large.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from microkiln.compiler.backends.arm_dsp import requantize
from microkiln.compiler.backends.arm_dsp.packing import MIXED_GAIN, can_mix, halves, paired
from microkiln.compiler.backends.arm_dsp.requantize import DspEpilogue, DspRequantization
from microkiln.compiler.backends.shared.accumulators import Sums
from microkiln.compiler.backends.shared.arm.im2col import widened_order
from microkiln.compiler.backends.shared.arm.rows import MatrixProduct, Spacing
from microkiln.compiler.backends.shared.loops import Unrolling, largest_divisor
from microkiln.compiler.backends.shared.words import WORD, words
from microkiln.compiler.interface.cost import Budget
from microkiln.compiler.interface.kernel import Function
from microkiln.compiler.ir.tensor import Array
from microkiln.templates import Template


@dataclass(frozen=True)
class GemmTile:
    """The outputs that are summed together, and how the inputs lie."""

    pixels: int
    lanes: int  # channels
    widened: bool  # whether the inputs are 16-bit, or bytes as they are stored
    steps: int  # that keep the loop near 1 KiB
    is_long: bool = False  # whether the sums have 64 bits

    def cycles(self, inputs: int, channels: int) -> float:
        """An estimate for one pixel, without what is the same for all blocks."""
        groups = [self.lanes] * (channels // self.lanes) + [channels % self.lanes] * (channels % self.lanes > 0)
        loads = 1 + self.pixels + (self.lanes > 6) if self.widened else 2.5
        step = sum(loads + 2 * -(-lanes // 2) + self.pixels * lanes for lanes in groups)
        return (step * inputs / 2 + 11 * len(groups) + 3 * channels + 22) / self.pixels

    def unrolling(self, steps: int, channels: int, budget: Budget) -> Unrolling:
        """Fewer channels leave room for more steps. Only a pair of pixels needs a first step of its own."""
        pairs = -(-min(channels, self.lanes) // 2)
        most = budget.unrolled(min(self.steps * (self.lanes // 2) // pairs, 24))
        plain, body = Unrolling.of(steps, most), largest_divisor(steps, most)
        return Unrolling(0, body, steps // body) if self.pixels == 1 and steps // body < plain.repeats else plain

    def code_bytes(self, inputs: int, channels: int, budget: Budget) -> int:
        """Likewise an estimate."""
        steps = min(inputs // 2, budget.unrolled(self.steps) * (1 if self.widened else 2))
        lanes = min(channels, self.lanes) + (channels % self.lanes if channels > self.lanes else 0)
        return lanes * (steps * (4 * self.pixels + 4) + 16 * self.pixels + 12)


PAIR, SINGLE, VECTOR = GemmTile(2, 4, True, 18), GemmTile(1, 8, True, 14), GemmTile(1, 6, False, 9)
LONG = GemmTile(1, 4, True, 20, is_long=True)


@dataclass(frozen=True)
class _Multiply(Template):
    path = "kernels/arm_dsp/multiply.S.j2"
    widened: bool
    pixel_counts: tuple[int, ...]
    lanes: int
    channels: int
    spacing: Spacing
    unrolling: Unrolling
    tail_bytes: int
    mixed: bool
    lowered_by: int  # what every weight lacks, so that it fits in a byte
    total_body: int  # steps of the loop that makes up for that
    form: DspEpilogue


def multiply(
    sums: Sums, block: GemmTile, slots: Array, spacing: Spacing, budget: Budget, *, odd_pixels: bool = False
) -> MatrixProduct:
    """`slots` is the input in each place of a pixel's window, or -1."""
    tail, steps = (0, len(slots) // 2) if block.widened else (len(slots) % WORD, len(slots) // WORD)
    if not block.widened:  # a last, partial word is read together with the bytes before it, which get no weight
        slots = np.insert(slots, len(slots) - tail, [-1] * (-tail % WORD))
        slots = slots[widened_order(len(slots))]
    weights = np.where(slots < 0, 0, sums.filters.reshape(len(sums.filters), -1)[:, slots])
    lowered_by = max(0, int(weights.max()) - 127) + min(0, int(weights.min()) + 128)
    weights -= lowered_by
    mixed, plan = (False, requantize.long(sums)) if block.is_long else _plan(sums, weights)
    template = _Multiply(
        block.widened,
        (2, 1) if block.pixels == 2 and odd_pixels else (block.pixels,),
        block.lanes,
        len(weights),
        spacing,
        block.unrolling(steps, len(weights), budget),
        tail,
        mixed,
        lowered_by,
        largest_divisor(steps, 8),
        plan.form,
    )
    stream = words(_stream(weights, block.lanes, mixed, plan))
    return MatrixProduct(Function.of("multiply", template), stream, block.pixels)


def _plan(sums: Sums, weights: Array) -> tuple[bool, DspRequantization]:
    second = np.arange(len(weights)) % 2
    if can_mix(*_pairs(weights)) and (plan := requantize.cheapest(sums, second * MIXED_GAIN)):
        return True, plan
    plan = requantize.cheapest(sums, 0 * second)
    assert plan is not None
    return False, plan


def _pairs(weights: Array) -> tuple[Array, Array]:
    """The even channels and the odd ones."""
    even = np.pad(weights, ((0, len(weights) % 2), (0, 0)))
    return even[0::2], even[1::2]


def _stream(weights: Array, lanes: int, mixed: bool, plan: DspRequantization) -> Iterator[Array]:
    """For each group of channels: their starts, their weights step by step, then their parameters."""
    packed = paired(*_pairs(weights), mixed)
    steps = halves(packed[:, 0::2], packed[:, 1::2])
    starts = plan.starts.copy()
    if mixed:  # the first channel's sum will be subtracted from the second's
        starts[1::2] += starts[:-1:2]
    for group in range(0, len(weights), lanes):
        yield starts[group : group + lanes]
        yield steps[group // 2 : (group + lanes) // 2].T
        yield plan.parameters[group : group + lanes]
