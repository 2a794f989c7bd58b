"""Brings a graph from any frontend to the one form that fusion and the conversion expect."""

from dataclasses import replace

from microkiln.compiler import ops
from microkiln.compiler.ir.graph import Graph, joint_span
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.ops.builder import folded
from microkiln.compiler.ops.quantized import activation_of, with_activation
from microkiln.compiler.passes.activations import CLAMPS
from microkiln.compiler.passes.substitution import derived

_CLAMP_OF = {kind.activation: kind() for kind in CLAMPS}


def with_constants_dequantized(graph: Graph) -> Graph:
    """Folds the way from stored weights to the floats that a layer reads. Those floats keep their scales."""
    constants: dict[Tensor, Tensor] = {}
    nodes = []
    for original in graph.nodes:
        node = replace(original, inputs=tuple(constants.get(tensor, tensor) for tensor in original.inputs))
        is_on_the_way = node.op.is_view or isinstance(node.op, ops.Quantize | ops.Dequantize | ops.Transpose)
        if is_on_the_way and node.inputs[0].is_constant and node.output not in graph.results:
            constants[node.output] = folded(node)
        else:
            nodes.append(node)
    return replace(graph, nodes=tuple(nodes), folded=graph.folded | (joint_span(graph.nodes) - joint_span(nodes)))


def with_activations_unfused(graph: Graph) -> Graph:
    """Gives the fused activation of each float operator a node of its own. A pass fuses it again later."""
    nodes = []
    for node in graph.nodes:
        op, output = node.op, node.outputs[0]
        is_fused = activation_of(op) != "none" and not op.is_clamp and len(node.outputs) == 1
        if is_fused and output.type.dtype == "float32":
            unclamped = derived(output, output.shape, "before its activation")
            nodes.append(replace(node, op=with_activation(op, "none"), outputs=(unclamped,)))
            nodes.append(replace(node, op=_CLAMP_OF[activation_of(op)], inputs=(unclamped,)))
        else:
            nodes.append(node)
    return replace(graph, nodes=tuple(nodes))
