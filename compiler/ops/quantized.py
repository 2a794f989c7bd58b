"""What the arithmetic operators share: their types, fused activations and the output stage."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.ops.fixed_point import Multipliers, round_half_away

Activation = Literal["none", "relu", "relu6", "relu_n1_to_1", "relu_0_to_1"]
Rounding = Literal["twice", "once", "wide"]  # the last is of 64-bit sums, and the others of 32-bit ones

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


def is_quantized(tensor: Tensor) -> bool:
    """Whether arithmetic on it needs a scale and zero point."""
    return tensor.type.dtype in QUANTIZED


def saturated(values: Array, output: Tensor) -> Array:
    """In the output's integer type. NaN becomes the lowest value."""
    limits = np.iinfo(output.type.dtype)
    return np.asarray(np.fmin(np.fmax(values, limits.min), limits.max)).astype(limits.dtype)


def real_range(activation: Activation) -> tuple[float, float]:
    """Either end may be infinite."""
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
    """From sums to stored values: scale, add the zero point, clamp."""

    multipliers: Multipliers
    zero_point: int
    low: int
    high: int
    dtype: str = "int8"
    rounding: Rounding = "twice"

    @classmethod
    def of(
        cls, factors: Iterable[float], output: Tensor, activation: Activation = "none", rounding: Rounding = "twice"
    ) -> "OutputStage":
        low, high = activation_range(activation, output)
        return cls(Multipliers.of(factors), output.zero_point, low, high, output.type.dtype, rounding)

    @property
    def mantissas(self) -> Array:
        """Those that its rounding uses."""
        return self.multipliers.short_mantissas if self.rounding == "wide" else self.multipliers.mantissas

    def apply(self, sums: Array) -> Array:
        by = self.multipliers
        return self.store({"twice": by.apply, "once": by.apply_once, "wide": by.apply_wide}[self.rounding](sums))

    def store(self, steps: Array) -> Array:
        return (steps + self.zero_point).clip(self.low, self.high).astype(self.dtype)
