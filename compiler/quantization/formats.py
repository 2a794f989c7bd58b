"""A format is how an activation is stored: its integer type, with its scale and zero point."""

import numpy as np

from microkiln.compiler.ir.tensor import Array, Quantization, Tensor

Format = tuple[str, Quantization]


def format_of(tensor: Tensor) -> Format:
    return tensor.type.dtype, tensor.quantization


def signed(given: Format) -> Format:
    """The int8 format with the same real values as a uint8 one. Any other stays as it is."""
    return ("int8", _shifted(given[1], -128)) if given[0] == "uint8" else given


def unsigned(given: Format) -> Format:
    return ("uint8", _shifted(given[1], 128)) if given[0] == "int8" else given


def _shifted(quantization: Quantization, by: int) -> Quantization:
    return Quantization(quantization.scales, (quantization.zero_points[0] + by,))


def quantized(values: Array, wanted: Format) -> Array:
    """Rounds ties to even and saturates, as ONNX's QuantizeLinear does."""
    limits, (scale,), (zero_point,) = np.iinfo(wanted[0]), wanted[1].scales, wanted[1].zero_points
    with np.errstate(all="ignore"):
        steps = np.rint(values.astype(np.float32) / np.float32(scale)) + zero_point
    return np.asarray(np.fmin(np.fmax(steps, limits.min), limits.max)).astype(limits.dtype)


def dequantized(values: Array, tensor: Tensor) -> Array:
    return np.asarray((values.astype(np.int64) - tensor.zero_point) * tensor.scale, np.float32)
