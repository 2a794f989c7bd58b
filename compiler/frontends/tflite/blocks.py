"""Constants with a scale for each block along their last axis. No kernel takes those, so they become float32."""

from collections.abc import Callable
from typing import Any

import numpy as np
from flatbuffers.number_types import Int32Flags

from microkiln.compiler.frontends.tflite.fields import field_after, slot
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.ir.verifier import InvalidGraph

# The package tflite does not know these yet.
_BLOCKWISE = 2
_DETAILS = {1: "custom quantisation", 3: "scales along several axes"}
_FIELDS = "scales", "zero_points", "block_size"


def with_details(tensor: Tensor, quantization: Any, stored: Callable[[int], Tensor]) -> Tensor:
    """A tensor's `details` override its plain scales. `stored` gives the subgraph's tensors by their indices."""
    kind, details, where = quantization.DetailsType(), quantization.Details(), f"tensor {tensor.name!r}"
    if kind != _BLOCKWISE or details is None:
        what = _DETAILS.get(kind, f"quantisation details of the kind {kind}")
        raise InvalidGraph(f"{where} has {what}, which is not supported")
    if field_after(details, len(_FIELDS)) is not None:
        raise InvalidGraph(f"{where} has blocks along several axes, which is not supported")
    scales, zero_points, size = (details.GetSlot(slot(number), 0, Int32Flags) for number in range(len(_FIELDS)))
    if not (tensor.is_constant and tensor.shape and tensor.values.dtype.kind in "iu" and size > 0):
        raise InvalidGraph(f"{where} has blockwise scales, but is no constant of integers in blocks")
    blocks = *tensor.shape[:-1], -(-tensor.shape[-1] // size)

    def spread(index: int, kinds: str) -> Array:
        given = stored(index)
        fits = given.shape == blocks or given.shape == (np.prod(blocks),)
        if not (given.is_constant and given.values.dtype.kind in kinds and fits):
            raise InvalidGraph(f"{where} has {list(blocks)} blocks, which {given.name!r}, {given.type}, does not fit")
        return np.asarray(given.values.reshape(blocks).take(np.arange(tensor.shape[-1]) // size, -1), np.float32)

    steps = tensor.values.astype(np.float32) - (spread(zero_points, "iuf") if zero_points >= 0 else 0)
    return Tensor.constant(tensor.name, steps * spread(scales, "f"))
