"""Rewrites that leave the backends fewer cases."""

import math
from dataclasses import replace

import numpy as np

from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.ops import Conv2D, DepthwiseConv2D, FullyConnected
from microkiln.compiler.ops.convolution import Weighted
from microkiln.compiler.ops.matmul import BatchMatmul
from microkiln.compiler.ops.quantized import is_quantized
from microkiln.compiler.passes.rewrite import rewrite
from microkiln.compiler.passes.substitution import if_valid, is_any
from microkiln.compiler.patterns import Match, is_constant, is_op, wildcard


@rewrite(is_op("RESHAPE")(is_op("RESHAPE")), opt_level=1)
def merge_reshapes(match: Match) -> list[Node]:
    return [replace(match.root, inputs=match.nodes[0].inputs)]


@rewrite(is_op("DEPTHWISE_CONV_2D"), opt_level=1)
def single_channel_depthwise(match: Match) -> list[Node] | None:
    """With one input channel, a depthwise convolution is an ordinary one."""
    op, (data, weights, bias) = match.root.op, match.root.inputs
    assert isinstance(op, DepthwiseConv2D)
    if data.shape[-1] != 1 or not weights.is_constant:
        return None
    quantization = weights.type.quantization
    if quantization and quantization.axis is not None:
        quantization = replace(quantization, axis=Conv2D.channel_axis)
    filters = Tensor.constant(weights.name, op.filters(weights), quantization)
    return [Node(Conv2D(**vars(op)), (data, filters, bias), match.root.outputs)]


@rewrite(is_op("BATCH_MATMUL")(wildcard(), is_constant()), opt_level=1)
def matmul_as_dense(match: Match) -> list[Node] | None:
    """A product with one constant matrix is a dense layer, for which there are tuned kernels."""
    op, (data, matrix) = match.root.op, match.root.inputs
    assert isinstance(op, BatchMatmul)
    given = matrix.type.quantization if is_quantized(matrix) else None
    is_one_matrix = math.prod(matrix.shape[:-2]) == 1 and len(matrix.shape) <= len(data.shape)
    if op.transpose_first or not is_one_matrix or matrix.type.dtype == "int16" or (given and any(given.zero_points)):
        return None
    values = matrix.values.reshape(matrix.shape[-2:])
    values = np.ascontiguousarray(values if op.transpose_second else values.T)
    weights = Tensor.constant(
        matrix.name, values, replace(given, axis=0) if given and given.axis is not None else given
    )
    bias_type = {"int8": "int32", "int16": "int64"}.get(data.type.dtype, "float32")
    bias = Tensor.constant(f"{matrix.name}.bias", np.zeros(len(values), bias_type))
    dense = FullyConnected(keep_dims=True, rounds_once=op.rounds_once)
    return if_valid(match, [Node(dense, (data, weights, bias), match.root.outputs)])


@rewrite(is_any(Weighted, wildcard(), is_op("DEQUANTIZE")(is_constant()), wildcard()), opt_level=1)
def keep_weights_quantized(match: Match) -> list[Node] | None:
    """int8 weights that are only made floats for one layer make it hybrid, and so stay a quarter of the size."""
    dequantize, node = match.nodes
    return if_valid(match, [replace(node, inputs=(node.inputs[0], *dequantize.inputs, node.inputs[2]))])
