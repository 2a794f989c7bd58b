"""A command stream as text."""

from collections.abc import Iterator

from microkiln.boards.ethos_u.commands import Command, Opcode
from microkiln.boards.ethos_u.configs import NpuConfig
from microkiln.boards.ethos_u.operations import SHRAM, DmaOp, FeatureMap, KernelOp, Span
from microkiln.boards.ethos_u.stream import parse_commands
from microkiln.errors import MicrokilnError
from microkiln.simulator.ethos_u.registers import Registers

_SCALES = (Opcode.OFM_SCALE, Opcode.OPA_SCALE, Opcode.OPB_SCALE)
_BIT_FIELDS = ("PRECISION", "KERNEL_STRIDE", "ACTIVATION", "BROADCAST", "SRC_REGION", "DST_REGION", "STOP")
_SIGNED = ("ZERO_POINT", "_MIN", "_MAX", "SCALAR")
_STARTS = (Opcode.CONV, Opcode.DEPTHWISE, Opcode.POOL, Opcode.ELEMENTWISE, Opcode.DMA_START)


def disassemble(config: NpuConfig, stream: bytes) -> Iterator[str]:
    """A line for each command. One that starts an operation also says what the registers add up to, or why they do
    not. Bytes that are no command raise an error, after the lines before them."""
    registers = Registers(config)
    for offset, command in parse_commands(stream):
        indent = "  " if command.opcode.sets_register else ""
        line = f"{offset:#06x}  {indent + command.opcode.name:<22}{_operand(command)}"
        if command.opcode.sets_register:
            registers.set(command)
        elif command.opcode in _STARTS:
            try:
                is_transfer = command.opcode is Opcode.DMA_START
                line += "  ; " + (
                    _transfer(registers.transfer()) if is_transfer else _kernel(registers.kernel(command))
                )
            except MicrokilnError as error:
                line += f"  ; {error}"
        yield line


def _operand(command: Command) -> str:
    name, parameter = command.opcode.name, command.parameter
    if command.opcode in _SCALES:
        return f"{command.data} >> {parameter}"
    if command.opcode.has_data:
        return f"{parameter << 32 | command.data:#x}"
    if name.endswith(_BIT_FIELDS):
        return f"{parameter:#06x}"
    return str(parameter - 0x10000 if name.endswith(_SIGNED) and parameter >= 0x8000 else parameter)


def _kernel(kernel: KernelOp) -> str:
    sources = [_feature_map(source) for source in kernel.inputs]
    if kernel.operands.scalar is not None:
        sources.append(str(kernel.operands.scalar))
    if kernel.operands.swapped:
        sources.reverse()
    notes = [f"{kernel.kind.name} {' and '.join(sources)} -> {_feature_map(kernel.ofm)}"]
    if not kernel.kind.is_elementwise:
        y, x = kernel.window.y, kernel.window.x
        notes.append(f"window {y.size}x{x.size} stride {y.stride}x{x.stride}")
    notes += (f"{span.length} bytes of weights at {_place(span)}" for span in kernel.weights)
    if kernel.output.table:
        notes.append(f"table at {_place(kernel.output.table)}")
    return ", ".join([*notes, f"block {kernel.block}"])


def _transfer(transfer: DmaOp) -> str:
    rows = f" in {transfer.rows} rows" if transfer.rows > 1 else ""
    return f"{transfer.source.length} bytes {_place(transfer.source)} -> {_place(transfer.target)}{rows}"


def _feature_map(feature_map: FeatureMap) -> str:
    element = f"{'' if feature_map.signed else 'u'}int{8 * feature_map.element_bytes}"
    layout = " bricks" if feature_map.bricks else ""
    return f"{element} {feature_map.shape}{layout} at {feature_map.region}:{feature_map.bases[0]:#x}"


def _place(span: Span) -> str:
    return f"{'shram' if span.region == SHRAM else span.region}:{span.offset:#x}"
