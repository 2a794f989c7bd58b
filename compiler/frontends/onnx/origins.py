"""Keeps track of which value of the file each tensor holds, and names the tensor after it."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from microkiln.compiler.frontends.names import Names
from microkiln.compiler.frontends.onnx.declared import is_widened
from microkiln.compiler.frontends.onnx.dynamic import PARTS
from microkiln.compiler.frontends.onnx.file import inputs_of
from microkiln.compiler.ir.graph import Graph
from microkiln.compiler.ir.tensor import Origin, Tensor
from microkiln.compiler.passes.substitution import with_tensors
from microkiln.compiler.quantization.origins import with_given_origins


def with_origins(graph: Graph, stored: Any, tensors: Mapping[str, Tensor | None], shifted: Collection[Tensor]) -> Graph:
    """Gives origins to a graph that was just read from the file's `stored` one. `tensors` has its values by name."""
    others, origins = _widened(stored) | _bypassed(stored), dict[Tensor, Origin]()
    for name in (*(entry.name for entry in inputs_of(stored)), *(name for node in stored.node for name in node.output)):
        tensor = tensors.get(name)
        if tensor and not tensor.is_constant and not (name in others and tensor.type.dtype == "float32"):
            origins.setdefault(tensor, Origin(name, tensor.shape, offset=-(2**15) if tensor in shifted else 0))
    return with_given_origins(graph, origins)


def _widened(stored: Any) -> set[str]:
    """The values that are not float32 in the file, though they may be here."""
    found = {proto.name for proto in stored.initializer if is_widened(proto.data_type)}
    for node in stored.node:
        if types := [entry.i for entry in node.attribute if entry.name in ("to", "output_dtype") and entry.i]:
            differs = is_widened(types[0])
        else:
            takes_second_type = node.op_type in ("CastLike", "DequantizeLinear")
            differs = not found.isdisjoint(node.input[1:] if takes_second_type else node.input)
        found.update(filter(None, node.output) if differs else ())
    return found - {entry.name for entry in stored.output}


def _bypassed(stored: Any) -> set[str]:
    """The values inside dynamically quantised layers, which compute on unscaled floats here."""
    found = {name for node in stored.node if node.op_type in PARTS for name in node.output}
    return found | {
        name for node in stored.node if node.op_type == "Cast" and found & {*node.input} for name in node.output
    }


def named(graph: Graph, stored: Any) -> Graph:
    """Gives names such as `relu`, `relu (transposed, as int8)` or, for a step on the way to it, `relu (mul)`."""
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
