"""A command stream, decoded into operations. The checker, the timing and the arithmetic all start from it."""

from dataclasses import dataclass
from functools import lru_cache

from microkiln.boards.ethos_u.commands import Command, Opcode
from microkiln.boards.ethos_u.configs import NpuConfig
from microkiln.boards.ethos_u.errors import at_command, corrupt_stream, unmodelled
from microkiln.boards.ethos_u.operations import SHRAM, DmaOp, FeatureMap, KernelOp, Kind, Operation, Span, Wait
from microkiln.boards.ethos_u.stream import parse_commands, parse_payload
from microkiln.simulator.ethos_u.registers import Registers

# A few corrupt bits can describe days of work. These are far above any microcontroller's layers.
MAX_ELEMENTS = 1 << 24
MAX_TAPS = 1 << 16
MAX_CHANNELWISE_MACS = 1 << 30
MAX_CONV_MACS = 1 << 34
MAX_STREAM_WORK = 1 << 30  # the most elements in all of a stream's operations


@dataclass(frozen=True)
class StreamEntry:
    offset: int  # the byte in the stream at which the operation's starting command lies
    operation: Operation


@dataclass(frozen=True)
class CommandStream:
    config: NpuConfig
    steps: tuple[StreamEntry, ...]
    size: int  # in bytes, including the STOP
    stop_mask: int

    @property
    def regions(self) -> set[int]:
        """The regions that the stream uses."""
        return {place.region for step in self.steps for place in places(step.operation)} - {SHRAM}


def load_payload(payload: bytes) -> CommandStream:
    parsed = parse_payload(payload)
    return load_stream(parsed.config, parsed.stream)


@lru_cache(maxsize=32)  # firmware runs the same few streams again and again
def load_stream(config: NpuConfig, stream: bytes) -> CommandStream:
    registers = Registers(config)
    steps, work = list[StreamEntry](), 0
    for offset, command in parse_commands(stream):
        if command.opcode.sets_register:
            registers.set(command)
        elif command.opcode is Opcode.STOP:
            return CommandStream(config, tuple(steps), offset + command.size, command.parameter)
        else:
            with at_command(offset):
                steps.append(StreamEntry(offset, _operation(registers, command)))
            if (work := work + _work(steps[-1].operation)) > MAX_STREAM_WORK:
                raise unmodelled(f"a stream with more work than the limit of {MAX_STREAM_WORK:,} elements")
    raise corrupt_stream(f"it ends after {len(stream)} bytes without a STOP")


def places(operation: Operation) -> tuple[FeatureMap | Span, ...]:
    """All that an operation reads or writes, tables aside."""
    if isinstance(operation, KernelOp):
        return (*operation.inputs, *operation.weights, *operation.scales, operation.ofm)
    return (operation.source, operation.target) if isinstance(operation, DmaOp) else ()


def _operation(registers: Registers, command: Command) -> Operation:
    match command.opcode:
        case Opcode.DMA_START:
            return registers.transfer()
        case Opcode.DMA_WAIT | Opcode.KERNEL_WAIT:
            return Wait(command.opcode is Opcode.DMA_WAIT, command.parameter & 15)
        case Opcode.IRQ | Opcode.PMU_MASK:
            raise unmodelled(f"the {command.opcode.name} command")
    kernel = registers.kernel(command)
    _require_reasonable_size(kernel)
    return kernel


def _work(operation: Operation) -> int:
    """Roughly what it takes to check and to run it. Matrix products are cheap, and steps in Python costly."""
    if isinstance(operation, KernelOp):
        macs = operation.macs // (64 if operation.kind is Kind.CONV else 4)
        return 2048 + operation.ifm.shape.volume + operation.ofm.shape.volume + macs
    return 2048 + (64 * operation.rows if isinstance(operation, DmaOp) else 0)


def _require_reasonable_size(kernel: KernelOp) -> None:
    window, shape, depth = kernel.window, kernel.ofm.shape, kernel.ifm.shape.depth
    padded_input = window.y.reach(shape.height) * window.x.reach(shape.width) * depth
    weights = window.taps * shape.depth * (max(depth, 32) if kernel.kind is Kind.CONV else kernel.kind.has_weights)
    if (
        max(padded_input, shape.volume, weights) > MAX_ELEMENTS
        or window.taps > MAX_TAPS
        or kernel.macs > (MAX_CONV_MACS if kernel.kind is Kind.CONV else MAX_CHANNELWISE_MACS)
    ):
        raise unmodelled(f"an operation as large as {kernel.ifm.shape} to {shape} with {window.taps} taps")
