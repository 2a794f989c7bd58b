"""Any depthwise window, a word of channels and two taps at a time, through a table of the taps' addresses."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from microkiln.compiler.backends.arm_dsp.candidates import KernelCandidate
from microkiln.compiler.backends.arm_dsp.channelwise import Channelwise
from microkiln.compiler.backends.arm_dsp.packing import halves
from microkiln.compiler.backends.arm_dsp.requantize import DspEpilogue, DspRequantization
from microkiln.compiler.backends.shared.arm.reach import MAX_OFFSET
from microkiln.compiler.backends.shared.windows import (
    in_bytes,
    inner_outputs,
    padding_bytes,
    padding_row,
    windowed_kernel,
)
from microkiln.compiler.backends.shared.words import WORD, words
from microkiln.compiler.interface.kernel import Function, Kernel
from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.ops.window import Window
from microkiln.templates import Template

MAX_MULTIPLIER = MAX_OFFSET // 3  # so that the last of a word's four outputs is within reach of the first
_UNROLLED_PAIRS = 12  # as many pairs of taps as keep the loop near 1 KiB


@dataclass(frozen=True)
class _Taps(Template):
    path = "kernels/arm_dsp/depthwise_taps.S.j2"
    taps: int
    loop_pairs: int
    multiplier: int
    leap: int | None  # the input bytes to skip between pixels, or None if the stream holds the steps
    stream_bytes: int
    gain: int
    epilogue: DspEpilogue


@dataclass(frozen=True)
class _TapRows(Template):
    path = "kernels/arm_dsp/depthwise_taps.c.j2"
    window: Window
    pixel_bytes: int
    inner: range  # the output columns whose windows are wholly inside
    has_padding: bool
    weigh: Function


def candidates(layer: Channelwise) -> Iterator[KernelCandidate]:
    window, taps, lanes = layer.window, layer.acc.filters[0].size, WORD // layer.element_bytes
    if window.depth < lanes:
        return
    words_each = -(-window.depth // lanes) * (layer.channels // window.depth)
    calls = 1 + window.columns.outputs - len(inner_outputs(window.columns))
    row = window.columns.outputs * (words_each * (taps * (1.5 + 2 * lanes) + 8 * lanes + 12) + 10)
    flash = words_each * lanes * (2 * taps + 12) + 60 * min(taps // 2, _UNROLLED_PAIRS) + 400
    yield KernelCandidate(window.output_rows * (row + calls * (50 + 4 * taps)), flash, 0, partial(_build, layer))


def _build(layer: Channelwise) -> Kernel:
    window, (weights, gain, requantization) = in_bytes(layer.window, layer.dtype), layer.prepare()
    axis, multiplier, taps = window.columns, layer.channels // layer.window.depth, weights[0].size
    leap = (axis.stride - 1) * window.depth if multiplier == 1 and window.depth % WORD == 0 else None
    stream = words(_pack(layer, weights.reshape(-1, taps), requantization, with_steps=leap is None))
    loop_pairs = layer.budget.unrolled(_UNROLLED_PAIRS)
    template = _Taps(taps, loop_pairs, multiplier, leap, stream.nbytes, gain, requantization.epilogue)
    padding = padding_row(window, layer.zero_point)
    if axis.is_padded and not padding.size:
        padding = padding_bytes(window.depth, layer.zero_point)
    rows = _TapRows(
        window, window.depth * multiplier, inner_outputs(axis), padding.size > 0, Function.of("weigh", template)
    )
    return windowed_kernel(Function.of("depthwise", rows), window, stream, padding, pointers=taps)


def _pack(
    layer: Channelwise, weights: Array, requantization: DspRequantization, *, with_steps: bool
) -> Iterator[Array]:
    """The layout "dsp-depthwise-taps", whose weights have 16 bits.

    For each word of input channels, and each copy that the depth multiplier asks for:
    - the channels' starts;
    - for each pair of taps, a word of weights for each channel;
    - for an odd last tap, the first half of the channels in the words' low halves, and the others above them;
    - each channel's parameters for the epilogue;
    - if `with_steps`, the distances in bytes to the next input and to the next output.
    """
    (channels, taps), depth, count = weights.shape, layer.window.depth, WORD // layer.element_bytes
    multiplier = channels // depth
    # The last word of inputs may overlap the one before, whose outputs are then stored twice.
    inputs = [min(first, depth - count) for first in range(0, depth, count)]
    places = np.array([(first, first * multiplier + copy) for first in inputs for copy in range(multiplier)])
    steps = np.diff(places, axis=0, append=[[layer.window.columns.stride * depth, channels]]) * layer.element_bytes
    for (_, output), step in zip(places, steps, strict=True):
        lanes = output + multiplier * np.arange(count)
        yield requantization.starts[lanes]
        yield halves(weights[lanes, 0 : taps - 1 : 2], weights[lanes, 1::2]).T
        if taps % 2:
            yield halves(weights[lanes[: count // 2], -1], weights[lanes[count // 2 :], -1])
        yield requantization.parameters[lanes]
        if with_steps:
            yield step
