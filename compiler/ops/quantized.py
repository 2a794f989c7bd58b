"""What the arithmetic operators share: their types, fused activations and the output stage."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from microkiln.compiler.ir.graph import Operator
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.ops.fixed_point import FRACTION_BITS, SIGNIFICANT_BITS, Multipliers, round_half_away

Activation = Literal["none", "relu", "relu6", "relu_n1_to_1", "relu_0_to_1"]
# The first three are TensorFlow Lite's, and the others ONNX's. The wide ones are for 64-bit accumulators.
Rounding = Literal["twice", "once", "wide", "nearest", "nearest_wide"]

QUANTIZED = ("int8", "uint8", "int16")
REAL = (*QUANTIZED, "float32")
PLAIN = ("float32", "int32", "int64")  # their values stand for themselves, whatever scale a file gives them
NUMBERS = (*QUANTIZED, *PLAIN)

_BOUNDS: dict[Activation, tuple[float, float]] = {
    "none": (-math.inf, math.inf),
    "relu": (0, math.inf),
    "relu6": (0, 6),
    "relu_n1_to_1": (-1, 1),
    "relu_0_to_1": (0, 1),
}


@dataclass(frozen=True)
class Rounded(Operator):
    """In integers it follows TensorFlow Lite, unless it `rounds_once`: then it gives the nearest to its real result."""

    rounds_once: bool = field(default=False, kw_only=True)

    def rounding_of(self, *, is_wide: bool = False) -> Rounding:
        if self.rounds_once:
            return "nearest_wide" if is_wide else "nearest"
        return "wide" if is_wide else "twice"


def rounds_once(op: Operator) -> bool:
    return isinstance(op, Rounded) and op.rounds_once


def activation_of(op: Operator) -> Activation:
    """An operator has a fused activation by having the attribute `activation`."""
    return getattr(op, "activation", "none")


def with_activation(op: Operator, activation: Activation) -> Operator:
    """An operator that has no such field stays as it is."""
    return replace(op, **dict.fromkeys(vars(op).keys() & {"activation"}, activation))


def is_quantized(tensor: Tensor) -> bool:
    """Whether arithmetic on it needs a scale and zero point."""
    return tensor.type.dtype in QUANTIZED


def saturated(values: Array, output: Tensor) -> Array:
    """Clamps to the output's integer type. NaN becomes the lowest value."""
    limits = np.iinfo(output.type.dtype)
    return np.asarray(np.fmin(np.fmax(values, limits.min), limits.max)).astype(limits.dtype)


def real_range(activation: Activation) -> tuple[float, float]:
    """The bounds that the activation clamps to. Either may be infinite."""
    low, high = _BOUNDS[activation]
    return float(low), float(high)


def activated(activation: Activation, values: Array) -> Array:
    """Clamps values of a plain type. NaN stays."""
    low, high = _BOUNDS[activation]
    values = values if math.isinf(low) else np.maximum(values, low)
    return values if math.isinf(high) else np.minimum(values, high)


def activation_range(activation: Activation, output: Tensor) -> tuple[int, int]:
    """The lowest and highest value that may be stored."""
    limits = np.iinfo(output.type.dtype)

    def stored(real: float) -> int:
        with np.errstate(over="ignore"):
            steps = float(np.float32(real) / np.float32(output.scale))  # TensorFlow Lite divides in float32
        return round_half_away(min(max(steps, limits.min - output.zero_point), limits.max - output.zero_point))

    low, high = _BOUNDS[activation]
    return output.zero_point + stored(low), output.zero_point + stored(high)


@dataclass(frozen=True)
class OutputStage:
    """Requantises accumulators: it scales them, adds the zero point and clamps."""

    multipliers: Multipliers
    zero_point: int
    low: int
    high: int
    dtype: str = "int8"
    rounding: Rounding = "twice"
    fractions: Array | int = 0  # what "nearest" adds to each channel's accumulator, in `FRACTION_BITS`

    @classmethod
    def of(
        cls, factors: Iterable[float], output: Tensor, activation: Activation = "none", rounding: Rounding = "twice"
    ) -> "OutputStage":
        low, high = activation_range(activation, output)
        multipliers = Multipliers.untied(factors) if rounding.startswith("nearest") else Multipliers.of(factors)
        return cls(multipliers, output.zero_point, low, high, output.type.dtype, rounding)

    @property
    def is_nearest(self) -> bool:
        return self.rounding.startswith("nearest")

    @property
    def is_wide(self) -> bool:
        return self.rounding.endswith("wide")

    @property
    def has_fractions(self) -> bool:
        return bool(np.any(self.fractions))

    @property
    def mantissas(self) -> Array:
        """The mantissas at the width that its rounding uses, with any fractions in their lowest bits."""
        if self.rounding == "wide":
            return self.multipliers.short_mantissas
        return (
            self.multipliers.mantissas >> FRACTION_BITS if self.is_wide else self.multipliers.mantissas | self.fractions
        )

    @property
    def shifts(self) -> Array:
        """How far to shift right the product of an accumulator and `mantissas`."""
        return mantissa_bits(self.rounding) - self.multipliers.exponents

    @property
    def offsets(self) -> Array:
        """What the fractions add to a product with the multipliers' mantissas."""
        return self.fractions * (self.multipliers.mantissas >> FRACTION_BITS)

    def apply(self, accumulators: Array) -> Array:
        return self.store(self.scaled(accumulators))

    def scaled(self, accumulators: Array) -> Array:
        by = self.multipliers
        if self.is_nearest:
            return by.apply_nearest(accumulators, self.fractions)
        return {"twice": by.apply, "once": by.apply_once, "wide": by.apply_wide}[self.rounding](accumulators)

    def store(self, steps: Array) -> Array:
        return (steps + self.zero_point).clip(self.low, self.high).astype(self.dtype)


def mantissa_bits(rounding: Rounding) -> int:
    return {"wide": 15, "nearest_wide": SIGNIFICANT_BITS}.get(rounding, 31)


def largest_magnitude(tensor: Tensor) -> int:
    """The furthest that a value of its type can be from its zero point."""
    limits = np.iinfo(tensor.type.dtype)
    return max(tensor.zero_point - limits.min, limits.max - tensor.zero_point)
