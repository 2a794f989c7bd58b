"""How operators refuse tensors, scales and data."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from microkiln.compiler.ir.graph import InvalidNode, Node, describe_node
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.ops.quantized import QUANTIZED, is_quantized
from microkiln.errors import CheckFailed


def require(condition: object, reason: str) -> None:
    if not condition:
        raise InvalidNode(reason)


def require_data(condition: object, node: Node, reason: str) -> None:
    """Fails in the reference where the generated code would return MICROKILN_E_DATA."""
    if not condition:
        raise CheckFailed("bad-data", f"{describe_node(node)}: {reason}")


def require_dtype(tensor: Tensor, role: str, dtypes: tuple[str, ...]) -> None:
    listed = " or ".join(", ".join(dtypes).rsplit(", ", 1))
    require(tensor.type.dtype in dtypes, f"its {role} is {tensor.type.dtype}; only {listed} is supported")
    require(tensor.type.size > 0, f"its {role} {tensor.type} is empty")


def require_quantized(tensor: Tensor, role: str, dtypes: tuple[str, ...] = QUANTIZED) -> None:
    """It must have one positive scale and one zero point, as an activation tensor does."""
    require_dtype(tensor, role, dtypes)
    require(tensor.type.quantization, f"its {role} has no scale and zero point")
    require(len(tensor.quantization.scales) == 1, f"its {role} has a scale per channel")
    # The converter gives the scale 0 to a constant that is all zeros.
    usable = 0 < tensor.scale < math.inf or (tensor.is_constant and tensor.scale == 0)
    require(usable, f"its {role} has the scale {tensor.scale}")
    limits = np.iinfo(tensor.type.dtype)
    require(limits.min <= tensor.zero_point <= limits.max, f"its {role} has the zero point {tensor.zero_point}")


def require_alike(tensors: Mapping[str, Tensor], dtypes: tuple[str, ...] = QUANTIZED) -> None:
    """All must have one type. The keys are their roles. Arithmetic on int16 is defined only for the zero point 0."""
    for role, tensor in tensors.items():
        if is_quantized(tensor):
            require_quantized(tensor, role, dtypes)
            require(
                tensor.type.dtype != "int16" or tensor.zero_point == 0,
                f"its int16 {role} has the zero point {tensor.zero_point}, not 0",
            )
    require_one_dtype(tensors, dtypes)


def require_one_dtype(tensors: Mapping[str, Tensor], dtypes: tuple[str, ...]) -> None:
    """Checks the types alone, for operators that work on stored values and so need no scale."""
    for role, tensor in tensors.items():
        require_dtype(tensor, role, dtypes)
    found = dict.fromkeys(tensor.type.dtype for tensor in tensors.values())
    require(len(found) == 1, f"it mixes {' and '.join(found)}")


def require_range(output: Tensor, fraction_bits: int, zero_point: int) -> None:
    """Checks the output's scale and zero point, where the operator's arithmetic fixes them."""
    require(
        output.zero_point == zero_point and abs(output.scale * 2**fraction_bits - 1) <= 0.001,
        f"its output must have the scale 1/{2**fraction_bits} and the zero point {zero_point}",
    )


def require_factor(factor: float, bits: int = 29) -> None:
    require(0 <= factor < 2**bits, f"its scales give an output multiplier outside 0 to 2^{bits}")


def require_room(factors: Sequence[float] | Array | float, largest: Array | float, bits: int = 32) -> None:
    """To round once, accumulators up to `largest` must fit that many bits, and stay in range when they are scaled."""
    scaled = np.multiply(factors, largest)
    require(np.max(factors) < 2**22, "its scales give an output multiplier outside 0 to 2^22")
    fits = np.max(largest) < 2 ** (bits - 1) and np.max(scaled) < 2**29
    require(fits, f"its accumulators could overflow {bits} bits")
    require(np.all(np.greater_equal(factors, 2**-32) | (scaled < 0.5)), "its scales give a multiplier below 2^-32")
