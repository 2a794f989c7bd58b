"""Depthwise windows of a few columns: a run of outputs along the row is accumulated, one channel at a time.

Columns of padding are not multiplied. What they would add is in the accumulators' starts, so a channel has a start for
each way in which a window can overlap the input.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from microkiln.compiler.backends.arm_dsp.candidates import KernelCandidate
from microkiln.compiler.backends.arm_dsp.channelwise import Channelwise
from microkiln.compiler.backends.arm_dsp.packing import halves
from microkiln.compiler.backends.arm_dsp.requantize import DspEpilogue, DspRequantization
from microkiln.compiler.backends.shared.arm.reach import MAX_OFFSET
from microkiln.compiler.backends.shared.arm.runs import Run, can_run, in_runs
from microkiln.compiler.backends.shared.windows import Stretch, in_bytes, padding_row, stretches_of, windowed_kernel
from microkiln.compiler.backends.shared.words import WORD, words
from microkiln.compiler.interface.kernel import Kernel
from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.ops.window import Axis, Window
from microkiln.templates import Template

_REGISTERS = 11  # for accumulators, weights and inputs
_LEAST_INPUTS = 2  # an SMLAD needs two neighbouring inputs in registers
_MAX_PRODUCTS = 200  # keeps the loop near 1 KiB


@dataclass(frozen=True)
class _Mac:
    mnemonic: str
    output: int
    word: int  # which word of the row's weights it uses


@dataclass(frozen=True)
class _PairedRun(Run):
    """A run that multiplies two taps at once where it can."""

    def products(self, column: int) -> list[_Mac]:
        """The instructions that use this input column. For an SMLAD, the next column is packed into its upper half."""
        found = []
        for x, inside in enumerate(self.insides):
            if (tap := column - x * self.stride) in inside:
                if tap % 2 == 0:
                    found.append(_Mac("smlad" if tap + 1 in inside else "smlabb", x, tap // 2))
                elif tap - 1 not in inside:
                    found.append(_Mac("smlabt", x, tap // 2))
        return found

    @property
    def multiplies(self) -> int:
        return sum(len(self.products(column)) for column in self.columns)


@dataclass(frozen=True)
class _Run(Template):
    path = "kernels/arm_dsp/depthwise_run.S.j2"
    run: _PairedRun
    window: Window  # with its depth in bytes
    overlaps: tuple[range, ...]
    gain: int
    epilogue: DspEpilogue


def candidates(layer: Channelwise) -> Iterator[KernelCandidate]:
    window, axis = in_bytes(layer.window, layer.dtype), layer.window.columns
    if layer.channels != layer.window.depth or not can_run(window):
        return
    weights = (axis.taps + 1) // 2  # words for each row
    for length in range(1, min(axis.outputs, _REGISTERS - weights - _LEAST_INPUTS) + 1):
        reach = ((length - 1) * axis.stride + axis.taps) * window.depth
        if reach > MAX_OFFSET or window.rows.taps * length * weights > _MAX_PRODUCTS:
            return
        yield _candidate(layer, length, weights)


def _candidate(layer: Channelwise, length: int, weights: int) -> KernelCandidate:
    axis, rows, inputs = layer.window.columns, layer.window.rows.taps, _REGISTERS - weights - length
    cycles, flash = 0, WORD * layer.channels * (rows * weights + 2 + len(_overlaps(axis)))
    for stretch in stretches_of(axis, length):
        run = _PairedRun(stretch.insides, axis.stride)
        loads, outputs = len(run.columns), len(run.insides)
        packs = loads // (2 if axis.stride % 2 == 0 else 1)
        instructions = rows * (weights + 2 + loads + packs + run.multiplies) + 3 * outputs + len({*run.insides}) + 6
        stalls = rows * -(-loads // (inputs - 1)) + 6  # the first load of each batch takes two cycles
        cycles += stretch.count * (layer.channels * (instructions + stalls) + 40 + 4 * rows)
        flash += 4 * instructions + 80
    return KernelCandidate(cycles * layer.window.output_rows, flash, 0, partial(_build, layer, length))


def _overlaps(axis: Axis) -> tuple[range, ...]:
    """The different ranges of taps that lie inside the input."""
    return tuple(dict.fromkeys(stretch.insides[0] for stretch in stretches_of(axis, 1)))


def _build(layer: Channelwise, length: int) -> Kernel:
    window, (weights, gain, requantization) = in_bytes(layer.window, layer.dtype), layer.prepare()
    overlaps = _overlaps(window.columns)
    stream = _pack(weights, requantization, overlaps, layer.zero_point)

    def assembly(stretch: Stretch) -> Template:
        return _Run(_PairedRun(stretch.insides, window.columns.stride), window, overlaps, gain, requantization.epilogue)

    entry = in_runs(window, length, assembly)
    return windowed_kernel(entry, window, stream, padding_row(window, layer.zero_point), pointers=window.rows.taps)


def _pack(weights: Array, requantization: DspRequantization, overlaps: tuple[range, ...], zero_point: int) -> Array:
    """The layout "dsp-depthwise-run".

    For each channel: a start for each of `overlaps`; each row's 16-bit weights, two to a word and padded with a zero;
    and the epilogue's parameters.
    """
    skipped = [weights.sum((1, 2)) - weights[:, :, inside].sum((1, 2)) for inside in overlaps]
    starts = [requantization.starts + zero_point * total for total in skipped]
    even = np.pad(weights, ((0, 0), (0, 0), (0, weights.shape[2] % 2)))
    pairs = halves(even[..., 0::2], even[..., 1::2]).reshape(len(weights), -1)
    return words([np.column_stack([*starts, pairs, requantization.parameters])])
