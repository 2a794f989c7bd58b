"""Recovers the integers that float weights were dequantised from."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from microkiln.compiler.ir.graph import Graph, InvalidNode, Node
from microkiln.compiler.ir.tensor import Array, Quantization, Tensor
from microkiln.compiler.ir.verifier import verify_node
from microkiln.compiler.ops.builder import scales_of
from microkiln.compiler.ops.checks import require
from microkiln.compiler.ops.convolution import Weighted


def with_int8_weights(graph: Graph) -> Graph:
    """Makes a float layer a hybrid one if its weights came from symmetric int8 values, which saves flash."""

    def narrowed(node: Node) -> Node:
        if isinstance(node.op, Weighted) and node.output.type.dtype == "float32" and node.inputs[1].is_constant:
            with suppress(InvalidNode):
                data, weights, bias = node.inputs
                verify_node(hybrid := replace(node, inputs=(data, symmetric(node.op, weights), bias)))
                return hybrid
        return node

    return replace(graph, nodes=tuple(map(narrowed, graph.nodes)))


def symmetric(op: Weighted, weights: Tensor) -> Tensor:
    """The int8 weights that these float ones came from. Raises InvalidNode if they had a zero point."""
    scales = filter_scales(op, weights)
    steps, listed = whole_steps(weights.values, scales), tuple(scales.ravel().tolist())
    require(fits_int8(steps), "its weights have a zero point")
    shared = Quantization(listed[:1], (0,))
    given = shared if len(set(listed)) == 1 else Quantization(listed, (0,) * len(listed), op.channel_axis)
    return Tensor.constant(weights.name, steps.astype(np.int8), given)


def filter_scales(op: Weighted, weights: Tensor) -> Array:
    """The scale of each output channel's dequantised weights, in a shape that broadcasts against them."""
    require(weights.is_constant and weights.type.quantization, "its weights are not quantised")
    require(weights.type.dtype == "float32", "it is a hybrid layer")
    others = tuple(axis for axis in range(len(weights.shape)) if axis != op.channel_axis)
    scales = scales_of(weights).max(others, keepdims=True)
    require(((scales_of(weights) == scales) | (weights.values == 0)).all(), "its filters have several scales")
    return np.asarray(np.where(scales > 0, scales, scales.max()))


def fits_int8(steps: Array) -> bool:
    return bool(steps.min() >= -128 and steps.max() <= 127)


def whole_steps(values: Array, scales: Array) -> Array:
    """The values in units of their scales. Raises InvalidNode unless all are whole numbers."""
    with np.errstate(all="ignore"):
        steps: Array = values / scales.astype(np.float64)
        require((scales > 0).all() and (np.abs(steps - np.rint(steps)) < 0.01).all(), "its constant is not quantised")
    return np.asarray(np.rint(steps))
