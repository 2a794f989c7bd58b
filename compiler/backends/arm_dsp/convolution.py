"""Convolutions and dense layers. Each gets the blocking with the fewest estimated cycles that its goal allows."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from microkiln.compiler.backends.arm_dsp import requantize, shallow, winograd
from microkiln.compiler.backends.arm_dsp.choices import Candidate, best
from microkiln.compiler.backends.arm_dsp.gemm import LONG, PAIR, SINGLE, VECTOR, GemmTile, multiply
from microkiln.compiler.backends.arm_dsp.layer import WeightedLayer
from microkiln.compiler.backends.shared.accumulators import Sums, ungrouped
from microkiln.compiler.backends.shared.arm import rows
from microkiln.compiler.backends.shared.arm.im2col import ColumnBuffer, too_wide_to_gather
from microkiln.compiler.backends.shared.arm.reach import MAX_OFFSET
from microkiln.compiler.backends.shared.arm.rows import Spacing
from microkiln.compiler.backends.shared.checks import too_many_groups
from microkiln.compiler.backends.shared.windows import is_contiguous, joins_rows
from microkiln.compiler.backends.shared.words import WORD
from microkiln.compiler.interface.kernel import Kernel
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ops.convolution import Weighted

_MAX_GROUPS = 4  # up to which multiplying by zeros beats the portable C
_MAX_SPACING = MAX_OFFSET - 256  # at which the second pixel of a pair is within reach of the first
_GATHER_BYTES = 250  # of code

Build = Callable[[], Kernel]


@dataclass(frozen=True)
class Ungrouped(WeightedLayer):
    """A convolution without groups."""

    spread: int = 1  # how many pixels apart its outputs lie

    @property
    def pixel_bytes(self) -> int:
        return self.spread * self.channels * self.element_bytes

    @property
    def _stored_spacing(self) -> Spacing:
        return Spacing(self.window.columns.stride * self.window.depth * self.element_bytes, self.pixel_bytes)

    def lower(self) -> Kernel:
        choices = [*self._direct(), *shallow.choices(self, self._stored_spacing)]
        if not choices or self.pixels > 1:  # one vector needs no scratch
            choices += self._gathered()
        if self.dtype == "int8" and self.spread == 1:
            choices += winograd.choices(self)
        return best(choices, self.budget)

    def _blocks(self, input_spacing: int) -> tuple[GemmTile, ...]:
        if self.sums.stage.is_wide and not requantize.has_short_form(self.sums):
            return (LONG,)
        in_reach = max(input_spacing, self.pixel_bytes) <= _MAX_SPACING
        return (PAIR, SINGLE) if in_reach else (SINGLE,)

    def _choice(
        self, block: GemmTile, inputs: int, together: int, gathering: float, scratch: int, build: Build
    ) -> Candidate:
        """Of `together` pixels, an odd one goes alone. `gathering` is the cycles for each before it is multiplied."""
        odd, alone = together % block.pixels / together, replace(block, pixels=1)
        each = (1 - odd) * block.cycles(inputs, self.channels) + odd * alone.cycles(inputs, self.channels) + gathering
        code = block.code_bytes(inputs, self.channels, self.budget) + (_GATHER_BYTES if scratch else 0)
        if block.pixels > 1 and self.window.columns.outputs % 2:
            code += alone.code_bytes(inputs, self.channels, self.budget)
        return Candidate(each * self.pixels, code + inputs * self.channels, scratch, build)

    def _direct(self) -> Iterator[Candidate]:
        window, inputs, spacing = self.window, self.sums.filters[0].size, self._stored_spacing
        if not is_contiguous(window):
            return
        blocks: tuple[GemmTile, ...] = ()
        if self.dtype == "int8" and inputs >= WORD:
            blocks = (VECTOR,)
        elif self.dtype == "int16" and inputs % 2 == 0:
            blocks = self._blocks(spacing.input)

        def build(block: GemmTile) -> Kernel:
            odd = window.columns.outputs % 2 == 1
            product = multiply(self.sums, block, np.arange(inputs), spacing, self.budget, odd_pixels=odd)
            return rows.direct(window, self.dtype, self.pixel_bytes, product)

        together = window.columns.outputs * (window.output_rows if joins_rows(window) else 1)
        for block in blocks:
            yield self._choice(block, inputs, together, 0, 0, partial(build, block))

    def _gathered(self) -> Iterator[Candidate]:
        width = self.window.columns.outputs

        def build(strip: ColumnBuffer, block: GemmTile, batch: int) -> Kernel:
            spacing = Spacing(strip.pitch_bytes, self.pixel_bytes)
            product = multiply(self.sums, block, strip.slots(), spacing, self.budget, odd_pixels=width % 2 == 1)
            return rows.through(strip, self.zero_point, batch, self.pixel_bytes, product)

        for strip in ColumnBuffer.choices(self.window, self.dtype):
            together = width * (1 if strip.shared or self.spread > 1 else self.window.output_rows)
            # A longer strip copies the shared columns less often, which may be worth its scratch.
            for block, length in itertools.product(self._blocks(strip.pitch_bytes), (1, 2) if strip.shared else (1,)):
                batch = strip.batch(block.pixels, length * self.budget.dsp_im2col_bytes)
                costs = strip.cycles(batch), strip.bytes_for(batch)
                yield self._choice(block, len(strip.slots()), together, *costs, partial(build, strip, block, batch))


def check(node: Node) -> bool | str:
    assert isinstance(node.op, Weighted)
    reason = too_many_groups(node, _MAX_GROUPS) or too_wide_to_gather(node)
    return reason or node.op.rounding(node).endswith("wide") or check_short_sums(node)


def check_short_sums(node: Node) -> bool | str:
    """For a kernel whose sums have 32 bits."""
    assert isinstance(node.op, Weighted)
    if node.op.rounding(node) in ("twice", "nearest"):
        return True
    return requantize.has_short_form(Sums.of(node)) or "its sums or scales need more than 32 bits"


def lower(region: Region) -> Kernel:
    layer = Ungrouped.of(region)
    sums = replace(layer.sums, filters=ungrouped(layer.sums.filters, layer.window.depth))
    return replace(layer, sums=sums).lower()
