"""Windows of four or eight bytes. Two pixels stay widened in registers while each channel's 16-bit weights pass."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from microkiln.compiler.backends.arm_dsp import requantize
from microkiln.compiler.backends.arm_dsp.choices import Candidate
from microkiln.compiler.backends.arm_dsp.layer import WeightedLayer
from microkiln.compiler.backends.arm_dsp.packing import halves
from microkiln.compiler.backends.arm_dsp.requantize import DspEpilogue
from microkiln.compiler.backends.shared.arm import rows
from microkiln.compiler.backends.shared.arm.im2col import widened_order
from microkiln.compiler.backends.shared.arm.reach import MAX_OFFSET
from microkiln.compiler.backends.shared.arm.rows import Spacing
from microkiln.compiler.backends.shared.loops import largest_divisor
from microkiln.compiler.backends.shared.windows import is_contiguous
from microkiln.compiler.backends.shared.words import WORD, words
from microkiln.compiler.interface.kernel import Function, Kernel
from microkiln.templates import Template

_CHANNELS = 8  # of code in the loop


@dataclass(frozen=True)
class _Multiply(Template):
    path = "kernels/arm_dsp/shallow.S.j2"
    inputs: int
    channels: int
    body: int
    spacing: Spacing
    form: DspEpilogue


def choices(layer: WeightedLayer, spacing: Spacing) -> Iterator[Candidate]:
    window, sums, channels, dtype = layer.window, layer.sums, layer.channels, layer.dtype
    inputs = sums.filters[0].size
    has_shape = is_contiguous(window) and inputs in (WORD, 2 * WORD) and window.columns.outputs % 2 == 0
    if not has_shape or dtype == "int16" or max(spacing.input, spacing.output) > MAX_OFFSET - _CHANNELS:
        return
    body = largest_divisor(channels, _CHANNELS)

    def build() -> Kernel | None:
        plan = requantize.cheapest(sums, np.zeros_like(sums.biases))
        if plan is None or not plan.form.is_line:  # the other forms need more registers than are left
            return None
        weights = sums.filters.reshape(channels, inputs)[:, widened_order(inputs)]
        stream = words([np.column_stack([plan.starts, halves(weights[:, 0::2], weights[:, 1::2]), plan.parameters])])
        function = Function.of("multiply", _Multiply(inputs, channels, body, spacing, plan.form))
        return rows.direct(window, dtype, spacing.output, rows.MatrixProduct(function, stream, 2))

    pair = channels * (1.75 * inputs + 4 + 6 / body) + 1.5 * inputs + 14
    flash = channels * 2 * inputs + body * (6 * inputs + 36)
    yield Candidate(layer.pixels * pair / 2, flash, 0, build)
