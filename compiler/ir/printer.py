"""The graph as text, which `parse_graph` reads back without loss. docs/passes.md has the grammar."""

import dataclasses
import json
import re
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from microkiln.compiler.ir.tensor import Array, Quantization, Tensor

if TYPE_CHECKING:  # a graph prints itself with this
    from microkiln.compiler.ir.graph import Graph, Port

WORD = re.compile(r"[\w.]+", re.ASCII)  # a name that needs no quotes


def print_graph(graph: "Graph", *, constants: bool = True) -> str:
    """Without `constants` their values are left out, and the text is for reading only."""
    labels: dict[Tensor, str] = {}
    uses: dict[str, int] = {}
    lines = [f"graph {_name(graph.name)}"]

    def declare(tensor: Tensor) -> str:
        earlier = uses[tensor.name] = uses.get(tensor.name, -1) + 1
        labels[tensor] = f"%{_name(tensor.name)}" + (f"#{earlier}" if earlier else "")
        return f"{labels[tensor]}: {tensor.type}{_quantization(tensor.type.quantization)}"

    def label(tensor: Tensor) -> str:
        if tensor not in labels:
            lines.append(f"const {declare(tensor)} = {listed(tensor.values)}")
        return labels[tensor]

    def listed(values: Array) -> str:
        return json.dumps(values.ravel().tolist()) if constants else "..."

    def alias(port: "Port") -> str:
        return "" if port.name == port.tensor.name else f" as {_name(port.name)}"

    lines += [f"input {declare(port.tensor)}{alias(port)}" for port in graph.inputs]
    lines += [f"state {declare(state.before)} = {listed(state.initial)}" for state in graph.states]
    for node in graph.nodes:
        call = f"{node.op.name}({', '.join(map(label, node.inputs))})"
        attributes = {
            field.name: getattr(node.op, field.name)
            for field in dataclasses.fields(node.op)
            if getattr(node.op, field.name) != field.default
        }
        call += f" {json.dumps(attributes, default=partial(print_graph, constants=constants))}" if attributes else ""
        call += "".join(f" @{source.index}:{_name(source.name)}" for source in sorted(node.span))
        lines.append(f"{', '.join(map(declare, node.outputs))} = {call}")
    for port in graph.outputs:
        lines.append(f"output {label(port.tensor)}{alias(port)}")
    for state in graph.states:
        lines.append(f"next {label(state.before)} = {label(state.after)}")
    return "\n".join(lines) + "\n"


def _name(name: str) -> str:
    return name if WORD.fullmatch(name) else json.dumps(name)


def _quantization(quantization: Quantization | None) -> str:
    if quantization is None:
        return ""
    # Scales are float32, so their shortest float32 spelling is exact.
    scales = [float(str(np.float32(scale))) for scale in quantization.scales]
    if quantization.axis is None:
        return f" q({scales[0]}, {quantization.zero_points[0]})"
    return f" q({scales}, {list(quantization.zero_points)}, {quantization.axis})"
