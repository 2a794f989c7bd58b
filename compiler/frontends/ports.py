"""The options that change a model's inputs and outputs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from microkiln.compiler.ir.graph import Graph, Node, Port, joint_span
from microkiln.compiler.ir.tensor import Shape, Tensor, TensorType, derived_name
from microkiln.compiler.ops import Dequantize, Quantize
from microkiln.errors import Refusal

InputShapes = str | Mapping[str, Sequence[int]]
IO_TYPES = ("int8", "int16")

_ENTRY = re.compile(r"\s*(.+?)\s*:\s*\[\s*(\d{1,9}(?:\s*,\s*\d{1,9})*)?\s*,?\s*\]\s*,?", re.ASCII)


def parse_shapes(given: InputShapes | None) -> dict[str, Shape]:
    """Shapes may be given as text, such as `a:[1,2] b:[3]`."""
    if isinstance(given, str):
        if _ENTRY.sub("", given).strip():
            raise Refusal("usage", f'cannot read the input shapes {given!r}; write them as "a:[1,96,96,3] b:[1,10]"')
        given = {name: [int(size) for size in re.findall(r"\d+", sizes)] for name, sizes in _ENTRY.findall(given)}
    for name, shape in (given or {}).items():
        if not all(isinstance(size, int) and size > 0 for size in shape):
            raise Refusal("usage", f"the shape of {name!r} must be of positive integers, not {list(shape)}")
    return {name: tuple(shape) for name, shape in (given or {}).items()}


def given_shapes(ports: Sequence[Port], shapes: Mapping[str, Shape]) -> dict[Port, Shape]:
    """An input goes by its name, its tensor's name, or `input_` and its index."""
    named = {f"input_{index}": port for index, port in enumerate(ports)}
    named |= {port.tensor.name: port for port in ports} | {port.name: port for port in ports}
    for name, shape in shapes.items():
        if name not in named:
            listed = ", ".join(repr(port.name) for port in ports)
            raise Refusal("usage", f"there is no input {name!r} to give a shape; the inputs are {listed}")
        if len(shape) != (rank := len(named[name].tensor.shape)):
            raise Refusal("usage", f"input {name!r} has {rank} dimensions, so it cannot be {list(shape)}")
    return {named[name]: shape for name, shape in shapes.items()}


def with_io_type(graph: Graph, dtype: str) -> Graph:
    """Drops the conversions between the ports and a core of that type. Ports of indices and flags stay as they are."""
    if dtype not in IO_TYPES:
        raise Refusal("usage", f"the I/O type must be {' or '.join(IO_TYPES)}, not {dtype!r}")
    for side in ("inputs", "outputs"):
        for index in range(len(getattr(graph, side))):
            port = getattr(graph, side)[index]
            if port.tensor.type.dtype in {"float32", "uint8", "int8", "int16"} - {dtype}:
                graph = _without_conversion(graph, port, side == "inputs", dtype)
    return graph


def _without_conversion(graph: Graph, port: Port, is_input: bool, dtype: str) -> Graph:
    """Between the port and its conversion there may be reshapes and transposes, which then work in the core's type."""
    edge = [port.tensor]
    while True:
        users, maker = graph.consumers.get(edge[-1], ()), graph.producers.get(edge[-1])
        is_private = len(users) + (edge[-1] in graph.results) == 1
        node = (users[0] if users else None) if is_input else maker
        if not (node and is_private and (node.op.is_view or node.op.name == "TRANSPOSE")):
            break
        edge.append(node.output if is_input else node.inputs[0])
    core = node and isinstance(node.op, Quantize | Dequantize) and (node.output if is_input else node.inputs[0])
    if not (node and core and core.type.dtype == dtype and (is_private or (not is_input and len(edge) == 1))):
        what = f"{'input' if is_input else 'output'} {port.name!r} is {port.tensor.type}"
        raise Refusal("usage", f"{what}, and is no mere conversion of {dtype}, so --io-type cannot drop that")
    names = {t: t.name if t is port.tensor else derived_name(t.name, dtype) for t in edge[:-1]}
    new = {t: Tensor(name, TensorType(dtype, t.shape, core.type.quantization)) for t, name in names.items()}
    new[edge[-1]] = core

    def ports(side: Sequence[Port]) -> tuple[Port, ...]:
        return tuple(replace(each, tensor=new.get(each.tensor, each.tensor)) for each in side)

    def retyped(old: Node) -> Node:
        inputs, outputs = (tuple(new.get(t, t) for t in side) for side in (old.inputs, old.outputs))
        return replace(old, inputs=inputs, outputs=outputs)

    if is_private:
        nodes = tuple(retyped(each) for each in graph.nodes if each is not node)
        graph = replace(graph, nodes=nodes, inputs=ports(graph.inputs), folded=graph.folded | joint_span([node]))
    return replace(graph, outputs=ports(graph.outputs))
