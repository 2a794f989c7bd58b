"""Keeps the origins of tensors true while float tensors give way to integer ones."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from microkiln.compiler import ops
from microkiln.compiler.ir.graph import Graph, Node
from microkiln.compiler.ir.tensor import Origin, Tensor
from microkiln.compiler.ops.axes import inverse
from microkiln.compiler.ops.rearrange import Transpose
from microkiln.compiler.passes.substitution import with_tensors


def with_origins_spread(graph: Graph, rounded: Collection[Tensor] = ()) -> Graph:
    """Copies origins both ways across lossless nodes, so that they survive when such nodes are dropped.

    The `rounded` floats lose their origins, as does all that is computed from them until it is quantised.
    """
    origins, lost = {t: t.origin for node in graph.nodes for t in (*node.inputs, *node.outputs) if t.origin}, {*rounded}
    for node in graph.nodes:
        if not (isinstance(node.op, ops.Quantize) or lost.isdisjoint(node.inputs)):
            lost.update(node.outputs)
    known = {tensor: origin for tensor, origin in origins.items() if tensor not in lost}
    steps, own = [node for node in graph.nodes if _is_lossless(node) and node.output not in lost], set(known)
    for node in reversed(steps):
        if node.output in known and node.inputs[0] not in own:
            known[node.inputs[0]] = _carried(known[node.output], node, node.output, node.inputs[0])
    for node in steps:
        if node.inputs[0] in known:
            known.setdefault(node.output, _carried(known[node.inputs[0]], node, node.inputs[0], node.output))
    return with_given_origins(graph, dict.fromkeys(lost) | known)


def _is_lossless(node: Node) -> bool:
    if len(node.inputs) != 1 or node.inputs[0].is_constant:
        return False
    if not isinstance(node.op, ops.Quantize):
        return node.op.is_view or isinstance(node.op, Transpose)
    signed, unsigned = sorted((node.inputs[0], node.output), key=lambda tensor: tensor.type.dtype)
    is_pair = (signed.type.dtype, unsigned.type.dtype) == ("int8", "uint8")
    return is_pair and (signed.scale, signed.zero_point + 128) == (unsigned.scale, unsigned.zero_point)


def _carried(origin: Origin, node: Node, source: Tensor, target: Tensor) -> Origin:
    """The origin of `target`, given that of `source` on the other side of a lossless node."""
    if isinstance(node.op, Transpose):
        return origin.transposed(source.shape, node.op.order if target is node.output else inverse(node.op.order))
    if isinstance(node.op, ops.Quantize):
        return replace(origin, offset=origin.offset + target.zero_point - source.zero_point)
    return origin


def with_given_origins(graph: Graph, origins: Mapping[Tensor, Origin | None]) -> Graph:
    return with_tensors(graph, {t: replace(t, origin=origin) for t, origin in origins.items() if origin != t.origin})
