"""Convolutions and dense layers, as a GEMM on the input itself or on an im2col buffer, or by a special kernel."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from microkiln.compiler.backends.arm_dsp import requantize, shallow, winograd
from microkiln.compiler.backends.arm_dsp.candidates import KernelCandidate, best
from microkiln.compiler.backends.arm_dsp.gemm import LONG, PAIR, SINGLE, VECTOR, GemmTile, build_gemm
from microkiln.compiler.backends.arm_dsp.layer import WeightedLayer
from microkiln.compiler.backends.shared.accumulators import Accumulators, ungrouped
from microkiln.compiler.backends.shared.arm import rows
from microkiln.compiler.backends.shared.arm.im2col import ColumnBuffer, too_wide_for_im2col
from microkiln.compiler.backends.shared.arm.reach import MAX_OFFSET
from microkiln.compiler.backends.shared.arm.rows import Spacing
from microkiln.compiler.backends.shared.checks import too_many_groups
from microkiln.compiler.backends.shared.windows import is_contiguous, joins_rows
from microkiln.compiler.backends.shared.words import WORD
from microkiln.compiler.interface.kernel import Kernel
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ops.convolution import Weighted

_MAX_GROUPS = 4  # with more, multiplying by zeros between the groups is slower than the portable C
_MAX_SPACING = MAX_OFFSET - 256  # keeps a tile's second pixel within an offset's reach of its first
_IM2COL_CODE_BYTES = 250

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
        candidates = [*self._direct(), *shallow.candidates(self, self._stored_spacing)]
        if not candidates or self.pixels > 1:  # one vector needs no scratch
            candidates += self._through_im2col()
        if self.dtype == "int8" and self.spread == 1:
            candidates += winograd.candidates(self)
        return best(candidates, self.budget)

    def _tiles(self, input_spacing: int) -> tuple[GemmTile, ...]:
        if self.acc.stage.is_wide and not requantize.fits_32_bits(self.acc):
            return (LONG,)
        in_reach = max(input_spacing, self.pixel_bytes) <= _MAX_SPACING
        return (PAIR, SINGLE) if in_reach else (SINGLE,)

    def _candidate(
        self, tile: GemmTile, inputs: int, together: int, im2col_cycles: float, scratch: int, build: Build
    ) -> KernelCandidate:
        """Estimates the cost of a GEMM with this tile.

        It gets runs of `together` pixels, of which an odd last one is computed alone. `im2col_cycles` is for one pixel.
        """
        odd, alone = together % tile.pixels / together, replace(tile, pixels=1)
        gemm_cycles = (1 - odd) * tile.cycles(inputs, self.channels) + odd * alone.cycles(inputs, self.channels)
        code = tile.code_bytes(inputs, self.channels, self.budget) + (_IM2COL_CODE_BYTES if scratch else 0)
        if tile.pixels > 1 and self.window.columns.outputs % 2:
            code += alone.code_bytes(inputs, self.channels, self.budget)
        return KernelCandidate(
            (gemm_cycles + im2col_cycles) * self.pixels, code + inputs * self.channels, scratch, build
        )

    def _direct(self) -> Iterator[KernelCandidate]:
        window, inputs, spacing = self.window, self.acc.filters[0].size, self._stored_spacing
        if not is_contiguous(window):
            return
        tiles: tuple[GemmTile, ...] = ()
        if self.dtype == "int8" and inputs >= WORD:
            tiles = (VECTOR,)
        elif self.dtype == "int16" and inputs % 2 == 0:
            tiles = self._tiles(spacing.input)

        def build(tile: GemmTile) -> Kernel:
            odd = window.columns.outputs % 2 == 1
            gemm = build_gemm(self.acc, tile, np.arange(inputs), spacing, self.budget, odd_pixels=odd)
            return rows.direct(window, self.dtype, self.pixel_bytes, gemm)

        together = window.columns.outputs * (window.output_rows if joins_rows(window) else 1)
        for tile in tiles:
            yield self._candidate(tile, inputs, together, 0, 0, partial(build, tile))

    def _through_im2col(self) -> Iterator[KernelCandidate]:
        width = self.window.columns.outputs

        def build(buffer: ColumnBuffer, tile: GemmTile, batch: int) -> Kernel:
            spacing = Spacing(buffer.pitch_bytes, self.pixel_bytes)
            gemm = build_gemm(self.acc, tile, buffer.slots(), spacing, self.budget, odd_pixels=width % 2 == 1)
            return rows.through_im2col(buffer, self.zero_point, batch, self.pixel_bytes, gemm)

        for buffer in ColumnBuffer.variants(self.window, self.dtype):
            together = width * (1 if buffer.shared or self.spread > 1 else self.window.output_rows)
            # A longer buffer copies the shared columns less often, which may be worth its scratch.
            for tile, length in itertools.product(self._tiles(buffer.pitch_bytes), (1, 2) if buffer.shared else (1,)):
                batch = buffer.batch(tile.pixels, length * self.budget.dsp_im2col_bytes)
                costs = buffer.cycles(batch), buffer.bytes_for(batch)
                yield self._candidate(tile, len(buffer.slots()), together, *costs, partial(build, buffer, tile, batch))


def check(node: Node) -> bool | str:
    assert isinstance(node.op, Weighted)
    reason = too_many_groups(node, _MAX_GROUPS) or too_wide_for_im2col(node)
    return reason or node.op.rounding(node).endswith("wide") or check_32_bits(node)


def check_32_bits(node: Node) -> bool | str:
    """The check for a kernel with 32-bit accumulators."""
    assert isinstance(node.op, Weighted)
    if node.op.rounding(node) in ("twice", "nearest"):
        return True
    return requantize.fits_32_bits(Accumulators.of(node)) or "its sums or scales need more than 32 bits"


def lower(region: Region) -> Kernel:
    layer = Ungrouped.of(region)
    acc = replace(layer.acc, filters=ungrouped(layer.acc.filters, layer.window.depth))
    return replace(layer, acc=acc).lower()
