"""Multiplies columns of floats by a layer's filters, a pixel at a time."""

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
_VECTORS = 6  # of sums, which leaves two registers for the rest


@dataclass(frozen=True)
class _Multiply(Template):
    path = "kernels/helium/multiply_floats.S.j2"
    depth: int
    pitch: int
    channels: int
    block: int  # of channels
    positions: tuple[int, ...]  # of the vectors in it
    is_hybrid: bool
    bounds: tuple[int | None, ...]  # their bits


def multiply_floats(node: Node, filters: Array, pitch: int) -> tuple[Function, Array]:
    """The function and its stream, as `multiply_int16` gives them. int8 weights are scaled after the sum."""
    assert isinstance(node.op, Weighted)
    (channels, depth), (_, weights, bias) = filters.shape, node.inputs
    block, is_hybrid = min(channels, _LANES * even_share(channels, _VECTORS, _LANES)), weights.type.dtype == "int8"
    positions, parts = covering(block, _LANES), []
    for first in covering(channels, block):
        lanes = np.minimum(first + np.add.outer(positions, np.arange(_LANES)), channels - 1)
        biases = bias.values.ravel()[lanes].astype("<f4")
        if is_hybrid:
            scales = np.broadcast_to(weights.quantization.scales, channels)[lanes].astype("<f4")
            parts += [filters.T[:, lanes].astype(np.int8), np.stack([scales, biases], 1)]
        else:
            parts += [biases, filters.T[:, lanes].astype("<f4")]
    template = _Multiply(depth, pitch, channels, block, tuple(positions), is_hybrid, bound_bits(node.op.activation))
    return Function.of("multiply", template), stream_of(parts)
