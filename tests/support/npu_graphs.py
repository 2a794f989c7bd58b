"""Graphs around hand-written command streams, which need no Vela."""

import numpy as np

from microkiln.boards.ethos_u.commands import Command, Opcode, encode_payload, encode_stream
from microkiln.boards.ethos_u.configs import CONFIGS
from microkiln.boards.ethos_u.operations import ARENA, FAST, Kind
from microkiln.compiler.ir.graph import Graph, Node, Port, SourceOp
from microkiln.compiler.ir.tensor import Tensor, TensorType
from microkiln.compiler.ops import EthosU
from tests.support.npu_streams import ARENA_BYTES, FIRST, RESULT, SECOND, STOP, elementwise, transfer

SHAPE = (4, 4, 16)
BYTES = 256
FAST_BYTES = 512


def variable(name):
    return Tensor(name, TensorType("int8", SHAPE))


def segment(commands, inputs, outputs, npu="ethos-u55-128", index=0, **attributes):
    """`inputs` and `outputs` map tensors to their offsets."""
    raw = encode_payload(CONFIGS[npu], encode_stream([*commands, STOP])), bytes(16)
    constants = (Tensor.constant(f"constant{index}", np.frombuffer(data, np.uint8)) for data in raw)
    op = EthosU((SHAPE,) * len(outputs), tuple(inputs.values()), tuple(outputs.values()), ARENA_BYTES, **attributes)
    return Node(op, (*constants, *inputs), tuple(outputs), frozenset([SourceOp(index, "CUSTOM:ethos-u")]))


def graph_of(inputs, nodes, outputs, name="net"):
    return Graph(*(tuple(Port(t.name, t) for t in side) for side in (inputs, outputs)), tuple(nodes), name)


def adder(kind=Kind.ADD, name="net", **registers):
    """For U55-128. Its output is `kind` of its two inputs, saturated."""
    a, b, result = map(variable, ("a", "b", "result"))
    commands = elementwise(kind, SHAPE, **{"ACTIVATION_MIN": -128, "ACTIVATION_MAX": 127} | registers)
    return graph_of([a, b], [segment(commands, {a: FIRST, b: SECOND}, {result: RESULT})], [result], name)


def copier():
    """For U65-256 with a dedicated SRAM, through which it copies its input."""
    given, result = variable("given"), variable("result")
    commands = [
        *transfer((ARENA, 0), (FAST, 0), BYTES),
        Command(Opcode.DMA_WAIT),
        *transfer((FAST, 0), (ARENA, RESULT), BYTES),
    ]
    node = segment(commands, {given: 0}, {result: RESULT}, "ethos-u65-256", fast_bytes=FAST_BYTES)
    return graph_of([given], [node], [result])
