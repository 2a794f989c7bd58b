"""From the levels of bands to features: noise, gain and logarithm. Arithmetic on uint32 wraps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Array, Shape, Tensor
from microkiln.compiler.ops.checks import require
from microkiln.compiler.ops.fixed_point import INT32_MAX
from microkiln.compiler.ops.signal.base import Signal, vector_length

_GAINS = 125  # three entries for the values below 3, then four for each further bit, but three for the last
_WORD = 2**32 - 1


@dataclass(frozen=True)
class SignalFilterBankSpectralSubtraction(Signal):
    """Subtracts a running estimate of the noise, which is its second input and output."""

    name = "SignalFilterBankSpectralSubtraction"
    arity = 2
    dtypes = ("uint32",)
    other_inputs = ("uint32",)
    output_types = ("uint32", "uint32")

    smoothing: int
    one_minus_smoothing: int
    alternate_smoothing: int  # for the odd channels
    alternate_one_minus_smoothing: int
    min_signal_remaining: int
    smoothing_bits: int
    spectral_subtraction_bits: int
    clamping: bool  # the estimate never stays above the signal

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        self.require_within(0, 31, "smoothing_bits", "spectral_subtraction_bits")
        self.require_within(0, INT32_MAX, "smoothing", "one_minus_smoothing", "min_signal_remaining")
        self.require_within(0, INT32_MAX, "alternate_smoothing", "alternate_one_minus_smoothing")
        return (_channels(inputs),) * 2

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        levels, noise = (each.astype(np.uint64) for each in values)
        new = np.resize(np.array([self.smoothing, self.alternate_smoothing], np.uint64), levels.shape)
        old = np.resize(np.array([self.one_minus_smoothing, self.alternate_one_minus_smoothing], np.uint64), new.shape)
        fine = levels << self.smoothing_bits & _WORD
        noise = (fine * new + noise * old) >> self.spectral_subtraction_bits & _WORD
        removed = np.minimum(noise, fine)
        least = levels * self.min_signal_remaining >> self.spectral_subtraction_bits & _WORD
        cleaned = np.maximum((fine - removed) >> self.smoothing_bits, least)
        return cleaned.astype(np.uint32), (removed if self.clamping else noise).astype(np.uint32)


@dataclass(frozen=True)
class SignalPCAN(Signal):
    """Scales each level by a gain for its noise, and compresses it. The table has a parabola for each octave."""

    name = "SignalPCAN"
    arity = 3
    dtypes = ("uint32",)
    other_inputs = ("uint32", "int16")
    output_types = ("uint32",)

    snr_shift: int

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        self.require_within(0, 63, "snr_shift")
        require(vector_length(inputs[2]) >= _GAINS, f"its table has {inputs[2].type.size} gains, not {_GAINS}")
        return (_channels(inputs),)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        noise, table = (each.astype(np.int64) for each in values[1:])
        octaves, within = _normalized(noise.clip(min=2), 10)
        start, slope, bend = (table[4 * octaves + term - 2] for term in range(3))
        curved = start + (((bend * within >> 5) + (slope << 5)) * within + 2**14 >> 15)
        gains = np.where(noise < 3, table[noise.clip(max=2)], curved).astype(np.int16).astype(np.uint32)
        ratios = values[0].astype(np.uint64) * gains >> self.snr_shift & _WORD  # Q12
        return (np.where(ratios < 2**13, ratios**2 >> 20, (ratios >> 6) - 64).astype(np.uint32),)


@dataclass(frozen=True)
class SignalFilterBankLog(Signal):
    """`output_scale` times the natural logarithm of the level, shifted left."""

    name = "SignalFilterBankLog"
    arity = 1
    dtypes = ("uint32",)
    output_types = ("int16",)

    output_scale: int
    input_correction_bits: int

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        self.require_within(0, 31, "input_correction_bits")
        self.require_within(0, INT32_MAX, "output_scale")
        return ((vector_length(inputs[0]),),)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        octaves, within = _normalized(
            (values[0].astype(np.int64) << self.input_correction_bits & _WORD).clip(min=1), 16
        )
        below, above = (log2_excesses()[(within >> 9) + side] for side in (0, 1))
        binary = (octaves << 16) + within + below + ((above - below) * (within & 511) >> 16)
        natural = binary * 45426 + 2**15 >> 16
        return (((natural * self.output_scale + 2**15 & _WORD) >> 16).clip(max=2**15 - 1).astype(np.int16),)


def log2_excesses() -> Array:
    """log2(1 + x) - x in Q16, at every 128th from 0 to 1."""
    points = np.arange(129) / 128
    excesses: Array = np.round((np.log2(1 + points) - points) * 2**16).astype(np.int64)
    return excesses


def _normalized(values: Array, bits: int) -> tuple[Array, Array]:
    """The position of each value's highest bit, and the `bits` after it."""
    octaves = np.frexp(values)[1].astype(np.int64) - 1
    return octaves, (values << bits >> octaves) - 2**bits


def _channels(inputs: Sequence[Tensor]) -> Shape:
    levels, noise = map(vector_length, inputs[:2])
    require(levels == noise, f"it has {noise} estimates of noise for {levels} channels")
    return (levels,)
