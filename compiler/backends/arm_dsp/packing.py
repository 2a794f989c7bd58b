"""Weights as SMLAD takes them. docs/internals/kernels.md explains mixed ones."""

import numpy as np

from microkiln.compiler.ir.tensor import Array

MIXED_GAIN = 8  # the bits by which the second of two mixed channels' sums comes out too large


def halves(low: Array, high: Array | int) -> Array:
    """Words of two 16-bit halves, as SMLAD takes them."""
    return low & 0xFFFF | (np.int64(0xFFFF) & high) << 16


def paired(first: Array, second: Array, mixed: bool) -> Array:
    """A weight of each of two channels in 16 bits: a byte each, or mixed as 256 * second + first."""
    both: Array = first + (second << MIXED_GAIN) if mixed else first & 0xFF | second << 8
    return both


def can_mix(first: Array, second: Array) -> bool:
    """A negative weight borrows from the other, which -128 has no room for."""
    return bool(paired(first, second, mixed=True).min() >= -(2**15))
