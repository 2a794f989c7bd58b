"""From a frame to the energies of its bands. Each operator's attributes are named as its options are."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Array, Shape, Tensor
from microkiln.compiler.ops.checks import require
from microkiln.compiler.ops.signal.base import Signal, vector_length


@dataclass(frozen=True)
class SignalWindow(Signal):
    """Multiplies each frame by the weights."""

    name = "SignalWindow"
    arity = 2
    dtypes = ("int16",)
    other_inputs = ("int16",)
    output_types = ("int16",)

    shift: int

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        data, length = inputs[0], vector_length(inputs[1])
        self.require_within(0, 31, "shift")
        require(length and data.type.size % length == 0, f"its input {list(data.shape)} is not frames of {length}")
        return (data.shape,)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        data, weights = values
        products = data.reshape(-1, weights.size).astype(np.int32) * weights >> self.shift
        return (products.clip(-(2**15), 2**15 - 1).astype(np.int16).reshape(data.shape),)


@dataclass(frozen=True)
class SignalFftAutoScale(Signal):
    """Shifts a frame left as far as its peak allows, and gives the number of bits too."""

    name = "SignalFftAutoScale"
    arity = 1
    dtypes = ("int16",)
    output_types = ("int16", "int32")

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        return (vector_length(inputs[0]),), ()

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        # TensorFlow Lite Micro keeps the peak in an int16, where the magnitude of -32768 is itself.
        peak = 0
        for value in values[0].tolist():
            peak = value if value > peak or value == -(2**15) else max(peak, -value)
        bits = 15 - peak.bit_length() if peak > 0 else 0
        return values[0] << bits, np.array(bits, np.int32)


@dataclass(frozen=True)
class SignalEnergy(Signal):
    """The squared magnitudes of a range of complex values, and 0 for the rest."""

    name = "SignalEnergy"
    arity = 1
    dtypes = ("int16",)
    output_types = ("uint32",)

    start_index: int
    end_index: int
    bins: int  # the length of the output

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        self.require_within(0, min(vector_length(inputs[0]) // 2, self.bins), "end_index")
        self.require_within(0, self.end_index, "start_index")
        return ((self.bins,),)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        pairs = values[0][2 * self.start_index : 2 * self.end_index].reshape(-1, 2).astype(np.int64)
        return (np.pad((pairs**2).sum(1), (self.start_index, self.bins - self.end_index)).astype(np.uint32),)


@dataclass(frozen=True)
class SignalFilterBank(Signal):
    """From the energies, weights and unweights, and each band's first energy, first weight and width.

    A channel sums one band by the unweights, and the next by the weights.
    """

    name = "SignalFilterBank"
    arity = 6
    dtypes = ("uint32",)
    other_inputs = ("int16", "int16", "int16", "int16", "int16")
    output_types = ("uint64",)

    num_channels: int

    def bands(self, inputs: Sequence[Tensor]) -> Array:
        """A row for each band, of its first energy, first weight and width."""
        return np.stack([each.values[: self.num_channels + 1] for each in inputs[3:]], 1)

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        require(all(each.is_constant for each in inputs[1:]), "its weights and bands are not constant")
        energies, weights, unweights, *counts = map(vector_length, inputs)
        self.require_within(1, min(counts) - 1, "num_channels")
        for start, offset, width in self.bands(inputs).tolist():
            require(
                min(start, offset, width) >= 0
                and start + width <= energies
                and offset + width <= min(weights, unweights),
                f"its band of {width} values from {start} leaves its input or its weights",
            )
        return ((self.num_channels,),)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        energies, factors = values[0].astype(np.int64), values[1:3]
        bands = self.bands(node.inputs).tolist()
        rising, falling = (
            np.array([energies[start:][:width] @ each[offset:][:width] for start, offset, width in bands])
            for each in factors
        )
        return ((rising[1:] + falling[:-1]).astype(np.uint64),)


@dataclass(frozen=True)
class SignalFilterBankSquareRoot(Signal):
    """The nearest square roots, shifted right by the second input."""

    name = "SignalFilterBankSquareRoot"
    arity = 2
    dtypes = ("uint64",)
    other_inputs = ("int32",)
    output_types = ("uint32",)

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        require(inputs[1].type.size == 1, f"its shift {list(inputs[1].shape)} is not a single value")
        return ((vector_length(inputs[0]),),)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        # The root of a 32-bit value stays within 16 bits.
        roots = [min((math.isqrt(4 * x) + 1) // 2, 2**32 - 1 if x >> 32 else 2**16 - 1) for x in values[0].tolist()]
        return (np.array(roots, np.uint32) >> values[1].item() % 32,)
