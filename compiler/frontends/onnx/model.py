"""Reads an ONNX file as a float graph, makes its QDQ parts integer, and names its tensors."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from microkiln.compiler.frontends.onnx import dynamic
from microkiln.compiler.frontends.onnx.file import kind_of, parse
from microkiln.compiler.frontends.onnx.origins import named, with_origins
from microkiln.compiler.frontends.onnx.reader import Reader
from microkiln.compiler.frontends.onnx.stored import Store
from microkiln.compiler.ir.graph import Graph, SourceOp, joint_span
from microkiln.compiler.ir.tensor import Shape
from microkiln.compiler.ops import Opaque
from microkiln.compiler.quantization import convert_qdq


def read_model(content: bytes, name: str, folder: Path | None, input_shapes: Mapping[str, Shape]) -> Graph:
    model, store = parse(content), Store(content, folder)
    graph = (reader := Reader(model, store)).graph(name, input_shapes)
    if not any(isinstance(node.op, Opaque) for node in graph.nodes):
        graph = with_origins(graph, model.graph, reader.tensors, reader.shifted)
        is_dynamic = any(kind_of(proto) in dynamic.CONVERTERS for proto in model.graph.node)
        graph = named(convert_qdq(graph, store.allowance, hybrid=is_dynamic), model.graph)
    sources = frozenset(SourceOp(index, kind_of(proto)) for index, proto in enumerate(model.graph.node))
    return replace(graph, folded=sources - joint_span(graph.nodes))
