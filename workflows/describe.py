"""Facts about a model or the boards, as the JSON has them."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from microkiln.boards import all_boards
from microkiln.boards.ethos_u.operations import KernelOp
from microkiln.compiler.frontends import ModelSource, read
from microkiln.compiler.frontends.ports import InputShapes
from microkiln.compiler.frontends.tflite.operators import ETHOS_U
from microkiln.compiler.ir.graph import Graph, InvalidNode, Node, Port, SourceOp
from microkiln.compiler.ops import EthosU, Opaque
from microkiln.compiler.ops.checks import require
from microkiln.compiler.ops.ethos_u import payload_of
from microkiln.errors import MicrokilnError, Refusal
from microkiln.simulator.ethos_u import disassemble
from microkiln.workflows.compiling.npu import stream_of
from microkiln.workflows.results import SCHEMA


def inspect(
    model: ModelSource,
    *,
    commands: bool = False,
    input_shapes: InputShapes | None = None,
    custom_operators: bool = False,
) -> dict[str, Any]:
    """Describes a model's inputs, outputs and operators. An unsupported operator is listed with the reason.

    `commands` adds the disassembly of each operator that Vela compiled.
    """
    graph = read(model, input_shapes=input_shapes, custom_operators=custom_operators)
    groups = _by_source(graph)
    operators = [_operator(position, nodes) for position, nodes in enumerate(groups)]
    for operator, (node, *_) in zip(operators, groups, strict=True):
        if commands and operator["op"] == ETHOS_U:
            operator["commands"] = list(_disassembly(node))
    if commands and not any("commands" in operator for operator in operators):
        raise Refusal("not-compiled", f"{graph.name} has no command stream to show; compile it with Vela first")
    kept = {source for node in graph.nodes for source in node.span}
    constants = {tensor for node in graph.nodes for tensor in node.inputs if tensor.is_constant}
    return {
        "schema": SCHEMA,
        "name": graph.name,
        "inputs": [_port(port) for port in graph.inputs],
        "outputs": [_port(port) for port in graph.outputs],
        "states": [_port(Port(state.before.name, state.before)) for state in graph.states],
        "operators": sorted([*operators, *map(_folded, graph.folded - kept)], key=lambda operator: operator["index"]),
        "macs": sum(operator["macs"] or 0 for operator in operators),
        "constant_bytes": sum(tensor.type.nbytes for tensor in constants),
        "unsupported": [
            {"index": operator["index"], "op": operator["op"], "reason": node.op.reason}
            for operator, (node, *_) in zip(operators, groups, strict=True)
            if isinstance(node.op, Opaque)
        ],
    }


def list_boards() -> list[dict[str, Any]]:
    return [
        {
            "name": board.name,
            "core": board.core.name,
            "clock_hz": board.clock_hz,
            "npu": board.npu.name if board.npu else None,
            "flash_bytes": None if board.is_host else board.constant_memory.size,
            "ram_bytes": None if board.is_host else board.ram.size,
            "memories": [{"name": m.name, "address": m.address, "size": m.size} for m in board.memories],
            "description": board.description,
        }
        for board in all_boards()
    ]


def _port(port: Port) -> dict[str, Any]:
    tensor = port.tensor
    quantized = tensor.type.quantization is not None
    return {
        "name": port.name,
        "dtype": tensor.type.dtype,
        "shape": list(tensor.shape),
        "scale": tensor.scale if quantized else None,
        "zero_point": tensor.zero_point if quantized else None,
    }


def _by_source(graph: Graph) -> list[list[Node]]:
    """Groups the nodes by the file's operators, since one such as a split may have become several."""
    return [list(nodes) for _, nodes in groupby(graph.nodes, lambda node: node.span or node)]


def _operator(position: int, nodes: list[Node]) -> dict[str, Any]:
    first, source = nodes[0], max(nodes[0].span, default=None)
    read, written = [t for node in nodes for t in node.inputs], [t for node in nodes for t in node.outputs]
    inputs = read if len(nodes) == 1 else [tensor for tensor in dict.fromkeys(read) if tensor not in written]
    facts: dict[str, Any] = {
        "index": source.index if source else position,
        "op": source.name if source else first.op.name,
        "inputs": [str(tensor.type) for tensor in inputs],
        "outputs": [str(tensor.type) for tensor in written if len(nodes) == 1 or tensor not in read],
        "macs": None if isinstance(first.op, Opaque) else sum(node.op.macs(node) for node in nodes),
    }
    if isinstance(first.op, EthosU):
        facts["inputs"] = facts["inputs"][2:]
        facts |= {"npu": payload_of(first.inputs[0]).config.name, "macs": _stream_macs(first)}
        facts |= {"scratch_bytes": first.op.scratch_bytes, "fast_bytes": first.op.fast_bytes}
    return facts


def _folded(source: SourceOp) -> dict[str, Any]:
    """Describes an operator that left nothing to run when the file was read."""
    return {"index": source.index, "op": source.name, "inputs": [], "outputs": [], "macs": 0, "folded": True}


def _stream_macs(node: Node) -> int | None:
    try:
        return sum(step.operation.macs for step in stream_of(node).steps if isinstance(step.operation, KernelOp))
    except MicrokilnError:
        return None  # the disassembly shows why


def _disassembly(node: Node) -> Iterator[str]:
    """A damaged stream is shown up to the damage."""
    try:
        require(node.inputs, "it has no payload")
        payload = payload_of(node.inputs[0])
        yield from disassemble(payload.config, payload.stream)
    except (InvalidNode, MicrokilnError) as error:
        yield f"; {error}"
