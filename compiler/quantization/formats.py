"""A format is how an activation is stored: its integer type, with its scale and zero point."""

import numpy as np

from microkiln.compiler.ir.tensor import Array, Quantization, Tensor

Format = tuple[str, Quantization]


def format_of(tensor: Tensor) -> Format:
    return tensor.type.dtype, tensor.quantization


def _shifted(given: Format, source: str, target: str, by: int) -> Format:
    dtype, quantization = given
    return (
        (target, Quantization(quantization.scales, (quantization.zero_points[0] + by,))) if dtype == source else given
    )


def signed(given: Format) -> Format:
    """The int8 format with the same real values as a uint8 one. Any other stays as it is."""
    return _shifted(given, "uint8", "int8", -128)


def unsigned(given: Format) -> Format:
    return _shifted(given, "int8", "uint8", 128)


def quantized(values: Array, wanted: Format) -> Array:
    """Rounds ties to even and saturates, as ONNX's QuantizeLinear does."""
    limits, (scale,), (zero_point,) = np.iinfo(wanted[0]), wanted[1].scales, wanted[1].zero_points
    with np.errstate(all="ignore"):
        steps = np.rint(values.astype(np.float32) / np.float32(scale)) + zero_point
    return np.asarray(np.fmin(np.fmax(steps, limits.min), limits.max)).astype(limits.dtype)


def dequantized(values: Array, tensor: Tensor) -> Array:
    return np.asarray((values.astype(np.int64) - tensor.zero_point) * tensor.scale, np.float32)
