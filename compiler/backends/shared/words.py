"""Packs constants into *streams*: arrays of words that a kernel reads in order."""

import math
from collections.abc import Iterable

import numpy as np

from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.ops.quantized import Activation, real_range

WORD = 4  # bytes; every tensor is aligned to a word
BYTES = ("int8", "uint8")


def words(parts: Iterable[Array]) -> Array:
    """Joins integers into one stream, a word each."""
    return np.concatenate([part.ravel() for part in parts]).astype(np.uint32)


def stream_of(parts: Iterable[Array]) -> Array:
    """Joins the bytes of arrays of any types into one stream of words."""
    return np.frombuffer(b"".join(part.tobytes() for part in parts), "<u4")


def bound_bits(activation: Activation) -> tuple[int | None, ...]:
    """The bits of a float activation's lowest and highest output, with None where it has no bound."""
    return tuple(None if math.isinf(end) else int(np.float32(end).view(np.uint32)) for end in real_range(activation))
