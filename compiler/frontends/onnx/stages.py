"""From an ONNX file to a graph: `reader` makes a float one of it, which `fusion` and `integers` then refine."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from microkiln.compiler.frontends.onnx import dynamic
from microkiln.compiler.frontends.onnx.curves import with_erf_expanded
from microkiln.compiler.frontends.onnx.file import kind_of, parse
from microkiln.compiler.frontends.onnx.fusion import fused
from microkiln.compiler.frontends.onnx.integers import in_integers
from microkiln.compiler.frontends.onnx.origins import named, with_origins
from microkiln.compiler.frontends.onnx.reader import Reader
from microkiln.compiler.frontends.onnx.stored import Store
from microkiln.compiler.ir.graph import Graph, SourceOp, joint_span
from microkiln.compiler.ir.tensor import Shape
from microkiln.compiler.ops import Opaque
from microkiln.compiler.passes.substitution import pruned
from microkiln.compiler.passes.transposes import without_transposes


def read_model(content: bytes, name: str, folder: Path | None, input_shapes: Mapping[str, Shape]) -> Graph:
    model, store = parse(content), Store(content, folder)
    graph = (reader := Reader(model, store)).graph(name, input_shapes)
    if not any(isinstance(node.op, Opaque) for node in graph.nodes):
        graph = with_origins(graph, model.graph, reader.tensors, reader.shifted)
        graph = fused(without_transposes(pruned(graph), reorder_floats=True), store.allowance)
        is_dynamic = any(kind_of(proto) in dynamic.CONVERTERS for proto in model.graph.node)
        graph = in_integers(dynamic.with_int8_weights(graph) if is_dynamic else graph)
        graph = named(pruned(without_transposes(with_erf_expanded(graph), reorder_floats=True)), model.graph)
    sources = frozenset(SourceOp(index, kind_of(proto)) for index, proto in enumerate(model.graph.node))
    return replace(graph, folded=sources - joint_span(graph.nodes))
