"""The float GEMM. A tile is one pixel by up to 24 channels."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from microkiln.compiler.backends.helium.addressing import covering
from microkiln.compiler.backends.shared.loops import even_share
from microkiln.compiler.backends.shared.words import bound_bits, stream_of
from microkiln.compiler.interface.kernel import Function
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.ops.convolution import Weighted
from microkiln.templates import Template

_LANES = 4
_VECTORS = 6  # the most registers for accumulators, which leaves two for other uses


@dataclass(frozen=True)
class _Gemm(Template):
    path = "kernels/helium/multiply_floats.S.j2"
    depth: int
    pitch: int
    channels: int
    tile: int  # how many channels are accumulated together
    positions: tuple[int, ...]  # the first channel of each of a tile's vectors
    is_hybrid: bool
    bounds: tuple[int | None, ...]  # the bits of the activation's bounds


def float_gemm(node: Node, filters: Array, pitch: int) -> tuple[Function, Array]:
    """Returns the GEMM and its stream. `filters` is [channel, input], and the columns lie `pitch` bytes apart."""
    assert isinstance(node.op, Weighted)
    (channels, depth), (_, weights, bias) = filters.shape, node.inputs
    tile, is_hybrid = min(channels, _LANES * even_share(channels, _VECTORS, _LANES)), weights.type.dtype == "int8"
    scales = np.broadcast_to(weights.quantization.scales, channels) if is_hybrid else None
    positions, bounds = tuple(covering(tile, _LANES)), bound_bits(node.op.activation)
    template = _Gemm(depth, pitch, channels, tile, positions, is_hybrid, bounds)
    return Function.of("multiply", template), stream_of(_pack(filters, bias.values.ravel(), scales, tile))


def _pack(filters: Array, biases: Array, scales: Array | None, tile: int) -> Iterator[Array]:
    """The layout "helium-gemm-float". The first two tiles may overlap, and so may the first two vectors of a tile.

    For each tile: its biases, then its weights for each input in turn. A hybrid layer, which has `scales`, has its int8
    weights first, and then four scales and four biases for each vector.
    """
    channels = len(filters)
    for first in covering(channels, tile):
        lanes = np.minimum(first + np.add.outer(covering(tile, _LANES), np.arange(_LANES)), channels - 1)
        if scales is None:
            yield from (biases[lanes].astype("<f4"), filters.T[:, lanes].astype("<f4"))
        else:
            yield from (filters.T[:, lanes].astype(np.int8), np.stack([scales[lanes], biases[lanes]], 1).astype("<f4"))
