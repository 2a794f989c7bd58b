"""Windows of four or eight bytes. Two pixels stay widened in registers while each channel's 16-bit weights pass."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from microkiln.compiler.backends.arm_dsp import requantize
from microkiln.compiler.backends.arm_dsp.candidates import KernelCandidate
from microkiln.compiler.backends.arm_dsp.layer import WeightedLayer
from microkiln.compiler.backends.arm_dsp.packing import halves
from microkiln.compiler.backends.arm_dsp.requantize import DspEpilogue, DspRequantization
from microkiln.compiler.backends.shared.arm import rows
from microkiln.compiler.backends.shared.arm.im2col import widened_order
from microkiln.compiler.backends.shared.arm.reach import MAX_OFFSET
from microkiln.compiler.backends.shared.arm.rows import Spacing
from microkiln.compiler.backends.shared.loops import largest_divisor
from microkiln.compiler.backends.shared.windows import is_contiguous
from microkiln.compiler.backends.shared.words import WORD, words
from microkiln.compiler.interface.kernel import Function, Kernel
from microkiln.compiler.ir.tensor import Array
from microkiln.templates import Template

_CHANNELS = 8  # the most that the loop unrolls


@dataclass(frozen=True)
class _Gemm(Template):
    path = "kernels/arm_dsp/shallow.S.j2"
    inputs: int
    channels: int
    body: int
    spacing: Spacing
    epilogue: DspEpilogue


def candidates(layer: WeightedLayer, spacing: Spacing) -> Iterator[KernelCandidate]:
    window, acc, channels, dtype = layer.window, layer.acc, layer.channels, layer.dtype
    inputs = acc.filters[0].size
    has_shape = is_contiguous(window) and inputs in (WORD, 2 * WORD) and window.columns.outputs % 2 == 0
    if not has_shape or dtype == "int16" or max(spacing.input, spacing.output) > MAX_OFFSET - _CHANNELS:
        return
    body = largest_divisor(channels, _CHANNELS)

    def build() -> Kernel | None:
        requantization = requantize.cheapest(acc, np.zeros_like(acc.biases))
        if requantization is None or not requantization.epilogue.is_line:
            return None  # the other epilogues need more registers than are left
        stream = _pack(acc.filters.reshape(channels, inputs), requantization)
        function = Function.of("multiply", _Gemm(inputs, channels, body, spacing, requantization.epilogue))
        return rows.direct(window, dtype, spacing.output, rows.Gemm(function, stream, 2))

    pair = channels * (1.75 * inputs + 4 + 6 / body) + 1.5 * inputs + 14
    flash = channels * 2 * inputs + body * (6 * inputs + 36)
    yield KernelCandidate(layer.pixels * pair / 2, flash, 0, build)


def _pack(filters: Array, requantization: DspRequantization) -> Array:
    """The layout "dsp-shallow".

    For each channel: its start, its 16-bit weights in `widened_order`, and the epilogue's two parameters.
    """
    weights = filters[:, widened_order(filters.shape[1])]
    pairs = halves(weights[:, 0::2], weights[:, 1::2])
    return words([np.column_stack([requantization.starts, pairs, requantization.parameters])])
