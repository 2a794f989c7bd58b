"""What the arithmetic operators share: type checks, fused activations and the output stage."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from microkiln.compiler.ir.graph import InvalidNode, Node, describe_node
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.ops.fixed_point import Multipliers, round_half_away
from microkiln.errors import CheckFailed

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


def require(condition: object, reason: str) -> None:
    if not condition:
        raise InvalidNode(reason)


def require_data(condition: object, node: Node, reason: str) -> None:
    """Where generated code returns MICROKILN_E_DATA."""
    if not condition:
        raise CheckFailed("bad-data", f"{describe_node(node)}: {reason}")


def is_quantized(tensor: Tensor) -> bool:
    """Whether arithmetic on it needs a scale and zero point."""
    return tensor.type.dtype in QUANTIZED


def require_dtype(tensor: Tensor, role: str, dtypes: tuple[str, ...]) -> None:
    listed = " or ".join(", ".join(dtypes).rsplit(", ", 1))
    require(tensor.type.dtype in dtypes, f"its {role} is {tensor.type.dtype}; only {listed} is supported")
    require(tensor.type.size > 0, f"its {role} {tensor.type} is empty")


def require_quantized(tensor: Tensor, role: str, dtypes: tuple[str, ...] = QUANTIZED) -> None:
    """An activation: one positive scale and one zero point."""
    require_dtype(tensor, role, dtypes)
    require(tensor.type.quantization, f"its {role} has no scale and zero point")
    require(len(tensor.quantization.scales) == 1, f"its {role} has a scale per channel")
    # The converter gives the scale 0 to a constant that is all zeros.
    usable = 0 < tensor.scale < math.inf or (tensor.is_constant and tensor.scale == 0)
    require(usable, f"its {role} has the scale {tensor.scale}")
    limits = np.iinfo(tensor.type.dtype)
    require(limits.min <= tensor.zero_point <= limits.max, f"its {role} has the zero point {tensor.zero_point}")


def require_alike(tensors: Mapping[str, Tensor], dtypes: tuple[str, ...] = QUANTIZED) -> None:
    """Activations of one type, by their roles. Arithmetic on int16 is defined only for the zero point 0."""
    for role, tensor in tensors.items():
        if is_quantized(tensor):
            require_quantized(tensor, role, dtypes)
            require(
                tensor.type.dtype != "int16" or tensor.zero_point == 0,
                f"its int16 {role} has the zero point {tensor.zero_point}, not 0",
            )
    require_one_dtype(tensors, dtypes)


def require_one_dtype(tensors: Mapping[str, Tensor], dtypes: tuple[str, ...]) -> None:
    """For the operators that work on stored values, and so need no scale."""
    for role, tensor in tensors.items():
        require_dtype(tensor, role, dtypes)
    found = dict.fromkeys(tensor.type.dtype for tensor in tensors.values())
    require(len(found) == 1, f"it mixes {' and '.join(found)}")


def require_range(output: Tensor, fraction_bits: int, zero_point: int) -> None:
    """For the operators whose arithmetic fixes the output's scale."""
    require(
        output.zero_point == zero_point and abs(output.scale * 2**fraction_bits - 1) <= 0.001,
        f"its output must have the scale 1/{2**fraction_bits} and the zero point {zero_point}",
    )


def require_factor(factor: float, bits: int = 29) -> None:
    require(0 <= factor < 2**bits, f"its scales give an output multiplier outside 0 to 2^{bits}")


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
