"""Joins what exporters write as several float operators. Results may change in their last bits."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from microkiln.compiler import ops
from microkiln.compiler.ir import limits
from microkiln.compiler.ir.graph import Graph, Node, Span
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.ops.builder import as_quantization, scales_of
from microkiln.compiler.ops.convolution import Weighted
from microkiln.compiler.ops.division import Div
from microkiln.compiler.ops.functions import Gelu, Neg
from microkiln.compiler.passes.substitution import like, pruned
from microkiln.compiler.quantization.erf import Erf

_LINEAR = ops.Add, ops.Sub, ops.Mul, Div
_SMOOTH = *_LINEAR, Neg
MAX_SPAN = 64  # limits the source operators in one fused node, since each fusion copies their set
_GELU_NODES = 32  # how many nodes are searched for each GELU
_PROBES = np.linspace(-8, 8, 65, dtype=np.float32)


def fused(graph: Graph, allowance: limits.Allowance) -> Graph:
    return pruned(_with_affine_maps_folded(pruned(_with_gelus(graph)), allowance))


def on_samples(node: Node, samples: Mapping[Tensor, Array]) -> Array | None:
    """Evaluates an elementwise node on sample values, if each input has some or is a single constant."""
    operands = [
        each.values.ravel() if each.is_constant and each.type.size == 1 else samples.get(each) for each in node.inputs
    ]
    known = [each for each in operands if each is not None]
    fits = len(known) == len(operands) and all(
        each.is_constant or each.shape == node.output.shape for each in node.inputs
    )
    return node.op.evaluate(node, known)[0] if fits else None


def _with_gelus(graph: Graph) -> Graph:
    """Exporters order the factors of x / 2 * (1 + erf(x / sqrt 2)) in several ways, so it is known by its values."""
    found: dict[Node, Node] = {}
    for erf in (node for node in graph.nodes if isinstance(node.op, Erf)):
        first = erf
        for _ in range(2):  # the argument is scaled, and perhaps negated
            first = graph.producers.get(_variable(first) or erf.output, first)
            if isinstance(first.op, _SMOOTH) and (source := _variable(first)):
                found |= _gelus_of(source, erf, _following(source, graph))
    return replace(graph, nodes=tuple(found.get(node, node) for node in graph.nodes))


def _following(source: Tensor, graph: Graph) -> list[Node]:
    """The nearest nodes that could make a GELU of it, in the graph's order."""
    found: dict[Node, None] = {}
    tensors = [source]
    for tensor in tensors:
        for node in graph.consumers.get(tensor, ())[:_GELU_NODES]:
            if isinstance(node.op, (*_SMOOTH, Erf)) and node not in found and len(found) < _GELU_NODES:
                found[node] = None
                tensors.append(node.output)
    return sorted(found, key=graph.positions.__getitem__)


def _gelus_of(source: Tensor, erf: Node, nodes: Sequence[Node]) -> dict[Node, Node]:
    samples, span = {source: _PROBES}, Span()
    for node in nodes:
        is_smooth = node is erf or (isinstance(node.op, _SMOOTH) and node.output.type.dtype == "float32")
        if is_smooth and (values := on_samples(node, samples)) is not None:
            samples[node.output], span = values, span | node.span
            if np.allclose(values, Gelu().real(_PROBES), rtol=1e-6, atol=1e-6):
                return {node: Node(Gelu(), (source,), node.outputs, span)}
    return {}


def _variable(node: Node) -> Tensor | None:
    """The first input that is not a constant."""
    return next((tensor for tensor in node.inputs if not tensor.is_constant), None)


def _with_affine_maps_folded(graph: Graph, allowance: limits.Allowance) -> Graph:
    """Folds a constant factor or term per channel, such as a batch normalisation, into the layer before it."""
    layers: dict[Tensor, Node] = {}  # maps a layer's result, or a reshape of it, to the layer
    nodes: list[Node] = []
    for node in graph.nodes:
        data = _variable(node)
        is_private = data and len(graph.consumers[data]) == 1 and data not in graph.results
        layer = layers.get(data) if data and is_private else None
        if isinstance(node.op, Weighted) and all(t.is_constant and t.type.dtype == "float32" for t in node.inputs[1:]):
            layers[node.output] = node
        elif layer and node.op.is_view:
            layers[node.output] = layer
        elif layer and isinstance(node.op, _LINEAR) and (joined := _joined(layer, node, allowance)):
            layers[node.output] = joined
            nodes += joined, Node(ops.Reshape(node.output.shape), joined.outputs, node.outputs, node.span)
            continue
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes))


def _joined(layer: Node, node: Node, allowance: limits.Allowance) -> Node | None:
    assert isinstance(layer.op, Weighted)
    (data, weights, bias), operand = layer.inputs, node.inputs[1]
    if isinstance(node.op, ops.Add | ops.Mul) and not operand.is_constant:
        operand = node.inputs[0]
    if not operand.is_constant or node.output.type.size != layer.output.type.size or len(layer.span) > MAX_SPAN:
        return None
    allowance.spend(limits.WORK, node.output.type.size)
    rows = np.broadcast_to(operand.values, node.output.shape).reshape(-1, bias.type.size)
    if (rows != rows[0]).any() or not np.isfinite(rows[0]).all() or (isinstance(node.op, Div) and not rows[0].all()):
        return None
    if isinstance(node.op, ops.Mul | Div):
        allowance.spend(limits.CONSTANT_BYTES, weights.type.nbytes)
        factors = rows[0] if isinstance(node.op, ops.Mul) else 1 / rows[0]
        spread = factors.reshape([-1 if axis == layer.op.channel_axis else 1 for axis in range(len(weights.shape))])
        scales = as_quantization(scales_of(weights) * np.abs(spread)) if weights.type.quantization else None
        weights = Tensor.constant(weights.name, weights.values * spread, scales)
    (terms,) = node.op.evaluate(node, [bias.values.ravel(), rows[0]])
    output = like(node.output, layer.output.shape)
    return Node(layer.op, (data, weights, Tensor.constant(bias.name, terms)), (output,), layer.span | node.span)
