"""Converts a float bias to the units of a layer's accumulators, keeping a fraction where rounding would show."""

from dataclasses import replace
from itertools import product

import numpy as np

from microkiln.compiler.ir.graph import InvalidNode
from microkiln.compiler.ir.tensor import Array, Quantization, Tensor
from microkiln.compiler.ops.fixed_point import FRACTION_BITS

# Each try is a count of fraction bits and the error that it may leave. The error is in steps of the output, averaged
# over the channels, so it is also the share of output values that change.
_TRIES = (0, 5e-5), (FRACTION_BITS, 5e-5)
_INT16_TRIES = (0, 1e-3), (0, 1e-2)  # the first limit is about float32's own error
_MAX_COMPARED = 1024  # with more channels than this, rounding the biases is sure to change some output


def integer_bias(
    data: Tensor, weights: Tensor, bias: Array, output: Quantization
) -> tuple[Tensor, Array, tuple[int, ...]]:
    """Returns the weights, the bias's whole part, and its fractions if it needs any.

    Small weights are first multiplied by a gain, which makes the units finer at no cost.
    """
    is_wide, (step,), scales = data.type.dtype == "int16", output.scales, np.array(weights.quantization.scales)
    most = 127 // max(int(np.abs(weights.values.astype(np.int16)).max()), 1) if weights.type.dtype == "int8" else 1
    for (bits, limit), gain in product(_INT16_TRIES if is_wide else _TRIES, (1, *range(most, 1, -1))):
        finer = (scales / gain).astype(np.float32).astype(np.float64)
        with np.errstate(all="ignore"):
            terms = np.rint(bias / (units := data.scale * finer / 2**bits))
        fits = np.abs(terms).max() < 2 ** (39 if is_wide else 31 + bits)
        fits = fits and not (bits and data.scale * finer.max() >= step)
        if fits and _is_near(bias, terms * units, data, data.scale * scales, output, limit):
            whole, fractions = np.divmod(terms.astype(np.int64), 2**bits)
            quantization = replace(weights.quantization, scales=tuple(finer.tolist()))
            gained = Tensor.constant(weights.name, weights.values * gain, quantization)
            return gained, whole.astype(np.int64 if is_wide else np.int32), tuple(fractions.tolist()) if bits else ()
    raise InvalidNode("its bias is too large or too fine")


def _is_near(bias: Array, rounded: Array, data: Tensor, units: Array, output: Quantization, limit: float) -> bool:
    """Whether the error is within the limit, or changes the output for no value of the accumulator."""
    (step,), (zero_point,) = output.scales, output.zero_points
    # The bias is a float32, so an error within its last bit does not count.
    error = np.mean((np.abs(rounded - bias) - np.abs(bias) * 2**-23).clip(0)) / step
    if data.type.dtype == "int16" or error <= limit or bias.size > _MAX_COMPARED:
        return bool(error <= limit)
    edges = (np.arange(255)[:, None] + np.iinfo(data.type.dtype).min + 0.5 - zero_point) * step
    return np.array_equal(np.ceil((edges - bias) / units), np.ceil((edges - rounded) / units))
