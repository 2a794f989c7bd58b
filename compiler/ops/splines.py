"""A smooth function of an int16 value as cubics, in equal pieces, that is as good as rounded once.

Up to 1,024 cubics follow the curve within 0.002 of a step.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from microkiln.compiler.ir.graph import InvalidNode
from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.ops.fixed_point import INT32_MAX, saturate16

HEIGHT_BITS = 12  # the fraction bits of a coefficient
_MAX_ERROR = 2e-3  # in steps: the last place of a float32 at half the range
_NODES = (1 - np.cos(np.pi * (np.arange(4) + 0.5) / 4)) / 2  # Chebyshev's, from 0 to 1
_VALUES = np.arange(-(2**15), 2**15)


@dataclass(frozen=True)
class Spline:
    bits: int  # how many of an input's low bits say where in its piece it lies
    coefficients: Array  # by piece, from the highest power to the constant

    def heights(self, values: Array) -> Array:
        pieces, places = np.divmod(values + 2**15, 1 << self.bits)
        heights, *lower = self.coefficients[pieces].T
        for coefficients in lower:
            heights = (heights * places >> self.bits) + coefficients
        return np.asarray(heights)

    def apply(self, values: Array) -> Array:
        return saturate16(self.heights(values) + 2 ** (HEIGHT_BITS - 1) >> HEIGHT_BITS)


@lru_cache(maxsize=64)
def fitted_spline(function: Callable[[Array], Array], input_scale: float, output_scale: float) -> Spline:
    """The spline with the fewest pieces that is accurate enough."""
    wanted = saturate16(function(_VALUES * input_scale) / output_scale)
    for bits in range(12, 5, -1):
        places = _VALUES[:: 1 << bits] + _NODES[:, None] * 2**bits
        cubics = np.linalg.solve(np.vander(_NODES), function(places * input_scale) / output_scale).T
        # Far outside the output's range, a piece's own shape might not fit 32 bits.
        pieces = wanted.reshape(len(cubics), -1)
        is_flat = np.ptp(pieces, axis=1, keepdims=True) == 0
        coefficients = np.rint(np.where(is_flat, pieces[:, :1] * [0, 0, 0, 1], cubics) * 2**HEIGHT_BITS)
        if np.abs(coefficients).sum(1).max() < INT32_MAX // 2:
            spline = Spline(bits, coefficients.astype(np.int64))
            if np.abs(saturate16(spline.heights(_VALUES) / 2**HEIGHT_BITS) - wanted).max() <= _MAX_ERROR:
                return spline
    raise InvalidNode("its curve is too steep to round once")
