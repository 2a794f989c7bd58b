"""What the workflows need for a model on an NPU: which NPU, its streams, and figures for them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from msgspec.structs import replace

from microkiln.boards import Board, PlaceOption
from microkiln.boards.ethos_u.configs import NpuConfig, config_named
from microkiln.boards.ethos_u.errors import UNMODELLED
from microkiln.boards.ethos_u.memories import MemoryMode
from microkiln.boards.ethos_u.operations import KernelOp
from microkiln.boards.lookup import with_place
from microkiln.boards.npu import memory_mode_for
from microkiln.compiler.interface.kernel import COMMANDS
from microkiln.compiler.interface.layer import Layer
from microkiln.compiler.ir.graph import Graph, InvalidNode, Node, describe_span
from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.lowering.program import Program
from microkiln.compiler.ops import EthosU
from microkiln.compiler.ops.ethos_u import payload_of
from microkiln.compiler.project.self_test import Oracle
from microkiln.compiler.reference import by_reference
from microkiln.errors import MicrokilnError, Refusal
from microkiln.simulator import ethos_u
from microkiln.workflows.results import NpuOperation


def segments(graph: Graph) -> list[tuple[Node, EthosU]]:
    return [(node, node.op) for node in graph.nodes if isinstance(node.op, EthosU)]


def choose_npu(
    graph: Graph | None, npu: str | None, memory_mode: str | None, default: NpuConfig | None, default_mode: MemoryMode
) -> tuple[NpuConfig, MemoryMode]:
    """The options outrank the defaults, and must agree with what the model was compiled for."""
    found = segments(graph) if graph else []
    name, configs = graph.name if graph else "", {payload_of(node.inputs[0]).config for node, _ in found}
    if len(configs) > 1:
        raise Refusal("invalid-model", f"{name} mixes streams for {' and '.join(sorted(c.name for c in configs))}")
    config = config_named(npu) if npu else next(iter(configs), default)
    assert config
    if configs - {config}:
        raise Refusal("npu-mismatch", f"{name} was compiled for {configs.pop().name}, so it cannot run on {npu}")
    if any(op.fast_bytes for _, op in found):
        default_mode = MemoryMode.DEDICATED_SRAM
        if memory_mode and memory_mode_for(config, memory_mode) is not default_mode:
            raise Refusal("npu-mismatch", f"{name} was compiled for {default_mode.value}, not {memory_mode}")
    return config, memory_mode_for(config, memory_mode or default_mode.value)


def with_npu(
    board: Board, graph: Graph | None, npu: str | None, memory_mode: str | None, place: PlaceOption = None
) -> Board:
    """The board with the NPU and the placement that the options and the model ask for."""
    board = with_place(board, place)
    if board.npu:
        config, mode = choose_npu(graph, npu, memory_mode, board.npu.config, board.npu.memory_mode)
        return replace(board, npu=replace(board.npu, name=config.name, memory_mode=mode))
    if graph and (found := segments(graph)):
        raise Refusal(
            "no-npu",
            f"{graph.name} was compiled by Vela for {payload_of(found[0][0].inputs[0]).config.name}, and {board.name} "
            "has no NPU. Choose a board with one from `microkiln boards`, or use the model as it was before Vela",
        )
    if npu or memory_mode:
        raise Refusal("no-npu", f"{board.name} has no NPU, so --npu and --memory-mode do not apply")
    return board


@contextmanager
def naming(node: Node) -> Iterator[None]:
    """Adds the operator to any error."""
    try:
        yield
    except MicrokilnError as error:
        raise error.within(describe_span(node.span)) from None


def stream_of(node: Node) -> ethos_u.CommandStream:
    return ethos_u.load_payload(node.inputs[0].values.tobytes())


def streams_of(program: Program) -> dict[Layer, ethos_u.CommandStream]:
    return {
        layer: ethos_u.load_stream(program.board.npu.config, layer.kernel.constants[COMMANDS].tobytes())
        for layer in program.layers
        if program.board.npu and layer.kernel and layer.layout and COMMANDS in layer.kernel.constants
    }


def require_streams_inside(graph: Graph) -> None:
    """Even a stream that is never run here must keep to its memory."""
    for node, op in segments(graph):
        regions = ethos_u.model_regions(node.inputs[1].type.nbytes, op.scratch_bytes, op.fast_bytes or None)
        with naming(node):
            ethos_u.require_inside(payload_of(node.inputs[0]), regions)


def operation_figures(stream: ethos_u.CommandStream, timing: ethos_u.StreamTiming) -> list[NpuOperation]:
    kernels = {step.offset: step.operation for step in stream.steps if isinstance(step.operation, KernelOp)}
    return [
        NpuOperation(
            offset=operation.offset,
            name=operation.name,
            shape=list(kernels[operation.offset].ofm.shape) if operation.offset in kernels else None,
            macs=operation.macs,
            cycles=operation.cycles,
            bound=operation.bound,
        )
        for operation in timing.operations
    ]


def _by_model(node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
    if not isinstance(op := node.op, EthosU):
        return by_reference(node, values)
    scratch = bytearray(op.scratch_bytes)
    for offset, value in zip(op.input_offsets, values[2:], strict=True):
        scratch[offset : offset + value.nbytes] = value.tobytes()
    try:
        with naming(node):
            ethos_u.run_program(stream_of(node), values[1].tobytes(), scratch, bytearray(op.fast_bytes) or None)
    except Refusal as refusal:
        if refusal.code != UNMODELLED:
            raise
        raise InvalidNode(refusal.message) from None  # a chip can run it all the same
    return tuple(
        np.frombuffer(scratch, tensor.type.dtype, tensor.type.size, offset).reshape(tensor.shape)
        for tensor, offset in zip(node.outputs, op.output_offsets, strict=True)
    )


NPU_MODEL = Oracle("microkiln's model of the NPU, which ran the same commands", _by_model)
