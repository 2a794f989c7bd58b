"""Keeps track of which value of the file each tensor holds, and at last names it after that."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from microkiln.compiler import ops
from microkiln.compiler.frontends.names import Names, with_tensors
from microkiln.compiler.frontends.onnx.declared import is_widened
from microkiln.compiler.frontends.onnx.dynamic import PARTS
from microkiln.compiler.frontends.onnx.file import inputs_of
from microkiln.compiler.ir.graph import Graph, Node
from microkiln.compiler.ir.tensor import Origin, Tensor
from microkiln.compiler.ops.rearrange import Transpose
from microkiln.compiler.passes.orders import inverse


def with_origins(graph: Graph, stored: Any, tensors: Mapping[str, Tensor | None], shifted: Collection[Tensor]) -> Graph:
    """For the graph as it was read from the file's `stored` one, whose values are those `tensors`."""
    others, origins = _widened(stored) | _bypassed(stored), dict[Tensor, Origin]()
    for name in (*(entry.name for entry in inputs_of(stored)), *(name for node in stored.node for name in node.output)):
        tensor = tensors.get(name)
        if tensor and not tensor.is_constant and not (name in others and tensor.type.dtype == "float32"):
            origins.setdefault(tensor, Origin(name, tensor.shape, offset=-(2**15) if tensor in shifted else 0))
    return with_origins_spread(_with(graph, origins))


def _widened(stored: Any) -> set[str]:
    """The values that are not float32 in the file, though they may be here."""
    found = {proto.name for proto in stored.initializer if is_widened(proto.data_type)}
    for node in stored.node:
        if types := [entry.i for entry in node.attribute if entry.name in ("to", "output_dtype") and entry.i]:
            differs = is_widened(types[0])
        else:
            differs = not found.isdisjoint(node.input[node.op_type in ("CastLike", "DequantizeLinear") :])
        found.update(filter(None, node.output) if differs else ())
    return found - {entry.name for entry in stored.output}


def _bypassed(stored: Any) -> set[str]:
    """The values inside dynamically quantised layers, which compute on unscaled floats here."""
    found = {name for node in stored.node if node.op_type in PARTS for name in node.output}
    return found | {
        name for node in stored.node if node.op_type == "Cast" and found & {*node.input} for name in node.output
    }


def with_origins_spread(graph: Graph, rounded: Collection[Tensor] = ()) -> Graph:
    """Across the nodes that lose nothing, before any are dropped. The `rounded` floats hold their values no longer."""
    origins, lost = {t: t.origin for node in graph.nodes for t in (*node.inputs, *node.outputs) if t.origin}, {*rounded}
    for node in graph.nodes:
        if not (isinstance(node.op, ops.Quantize) or lost.isdisjoint(node.inputs)):
            lost.update(node.outputs)
    known = {tensor: origin for tensor, origin in origins.items() if tensor not in lost}
    steps, own = [node for node in graph.nodes if _loses_nothing(node) and node.output not in lost], set(known)
    for node in reversed(steps):
        if node.output in known and node.inputs[0] not in own:
            known[node.inputs[0]] = _carried(known[node.output], node, node.output, node.inputs[0])
    for node in steps:
        if node.inputs[0] in known:
            known.setdefault(node.output, _carried(known[node.inputs[0]], node, node.inputs[0], node.output))
    return _with(graph, dict.fromkeys(lost) | known)


def _loses_nothing(node: Node) -> bool:
    if len(node.inputs) != 1 or node.inputs[0].is_constant:
        return False
    if not isinstance(node.op, ops.Quantize):
        return node.op.is_view or isinstance(node.op, Transpose)
    signed, unsigned = sorted((node.inputs[0], node.output), key=lambda tensor: tensor.type.dtype)
    is_pair = (signed.type.dtype, unsigned.type.dtype) == ("int8", "uint8")
    return is_pair and (signed.scale, signed.zero_point + 128) == (unsigned.scale, unsigned.zero_point)


def _carried(origin: Origin, node: Node, source: Tensor, target: Tensor) -> Origin:
    """From one side of such a node to the other."""
    if isinstance(node.op, Transpose):
        return origin.transposed(source.shape, node.op.order if target is node.output else inverse(node.op.order))
    if isinstance(node.op, ops.Quantize):
        return replace(origin, offset=origin.offset + target.zero_point - source.zero_point)
    return origin


def _with(graph: Graph, origins: Mapping[Tensor, Origin | None]) -> Graph:
    return with_tensors(graph, {t: replace(t, origin=origin) for t, origin in origins.items() if origin != t.origin})


def named(graph: Graph, stored: Any) -> Graph:
    """As in `relu`, `relu (transposed, as int8)` or, for a step on the way to it, `relu (mul)`."""
    listed = (entry.name for entry in (*stored.input, *stored.initializer))
    names = Names({*listed, *(name for node in stored.node for name in node.output)})

    def changes(tensor: Tensor, origin: Origin) -> list[str]:
        return ["transposed"] * bool(origin.transposes) + [f"as {tensor.type.dtype}"] * bool(origin.offset)

    # Of several tensors that hold one value as it is, a port gets the name, or else one with its shape.
    holders = {port.tensor.name: port.tensor for port in graph.inputs}
    plain = [(t, t.origin) for t in graph.producers if t.origin and not changes(t, t.origin)]
    for tensor, origin in sorted(
        plain, key=lambda each: (each[0] not in graph.results, each[0].shape != each[1].shape)
    ):
        holders.setdefault(origin.name, tensor)

    def name_of(tensor: Tensor) -> str:
        if (origin := tensor.origin) is None:
            return names.derive(tensor.name, graph.producers[tensor].op.name.lower())
        if holders.get(origin.name) is tensor:
            return origin.name
        return names.derive(origin.name, ", ".join(changes(tensor, origin)) or "reshaped")

    return with_tensors(graph, {tensor: replace(tensor, name=name_of(tensor)) for tensor in graph.producers})
