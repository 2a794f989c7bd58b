"""Writing small command streams by hand, and breaking good ones."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from microkiln.boards.ethos_u import fields
from microkiln.boards.ethos_u.commands import Command, Opcode, encode_payload, encode_stream
from microkiln.boards.ethos_u.configs import CONFIGS
from microkiln.boards.ethos_u.operations import ARENA, Kind
from microkiln.boards.ethos_u.stream import parse_commands
from microkiln.simulator.ethos_u import CommandStream, load_stream, parse_payload
from tests.support.vela import Segment

U55 = CONFIGS["ethos-u55-128"]
STOP = Command(Opcode.STOP, 0xFFFF)
FIRST, SECOND, RESULT, ARENA_BYTES = 0x000, 0x400, 0x800, 0x1000  # where `elementwise` keeps its tensors


def setting(**registers: int | tuple[int, int]) -> list[Command]:
    """A scale is given as (multiplier, shift)."""

    def command(opcode: Opcode, value: int | tuple[int, int]) -> Command:
        if isinstance(value, tuple):
            return Command(opcode, value[1], value[0])
        return Command(opcode, value >> 32 & 0xFF, value) if opcode.has_data else Command(opcode, value)

    return [command(Opcode[name], value) for name, value in registers.items()]


def elementwise(
    kind: Kind, shape: Sequence[int], dtype: type = np.int8, **overrides: int | tuple[int, int]
) -> list[Command]:
    """A whole operation for U55-128, on plain NHWC tensors in the arena."""
    (height, width, depth), size = shape, np.dtype(dtype).itemsize
    registers: dict[str, int | tuple[int, int]] = {}
    for name, base in (("IFM", FIRST), ("IFM2", SECOND), ("OFM", RESULT)):
        size_field = fields.OUTPUT_SIZE_LOG2 if name == "OFM" else fields.INPUT_SIZE_LOG2
        own = {"REGION": ARENA, "BASE0": base, "BASE1": 0, "BASE2": 0, "BASE3": 0, "ZERO_POINT": 0}
        own |= {"HEIGHT0_M1": height - 1, "HEIGHT1_M1": height - 1, "WIDTH0_M1": width - 1}
        own |= {"STRIDE_Y": width * depth * size, "STRIDE_X": depth * size, "STRIDE_C": size}
        own["PRECISION"] = fields.SIGNED.put(1) | size_field.put(size.bit_length() - 1) | (name == "OFM") << 8
        registers |= {f"{name}_{key}": value for key, value in own.items()}
    registers |= {"OFM_HEIGHT_M1": height - 1, "OFM_WIDTH_M1": width - 1, "OFM_DEPTH_M1": depth - 1}
    registers |= {"OFM_BLK_HEIGHT_M1": 0, "OFM_BLK_WIDTH_M1": 1, "OFM_BLK_DEPTH_M1": 7, "BLOCKDEP": 0}
    registers |= {"IFM2_IB_START": 10, "IFM_IB_END": 22, "AB_START": 22, "IFM_UPSCALE": 0, "IFM2_BROADCAST": 0}
    registers |= {"ACTIVATION": 0, "ACTIVATION_MIN": -32768, "ACTIVATION_MAX": 32767}
    registers |= {"OFM_SCALE": (1, 0), "OPA_SCALE": (1, 0), "OPB_SCALE": (1, 0)}
    return [*setting(**registers | overrides), Command(*kind.value)]


def transfer(source: tuple[int, int], target: tuple[int, int], length: int, **more: int) -> list[Command]:
    """Each end is (region, offset)."""
    ends = {"DMA0_SRC_REGION": source[0], "DMA0_SRC": source[1], "DMA0_DST_REGION": target[0], "DMA0_DST": target[1]}
    return [*setting(**ends, DMA0_LEN=length, **more), Command(Opcode.DMA_START)]


def program_of(*parts: Sequence[Command], npu: str = U55.name) -> CommandStream:
    return load_stream(CONFIGS[npu], encode_stream([*(command for part in parts for command in part), STOP]))


def edited(segment: Segment, edit: Callable[[list[Command]], list[Command]]) -> Segment:
    payload = parse_payload(segment.payload)
    commands = edit([command for _, command in parse_commands(payload.stream)])
    return replace(segment, payload=encode_payload(payload.config, encode_stream(commands)))


def without(segment: Segment, *opcodes: Opcode) -> Segment:
    return edited(segment, lambda commands: [command for command in commands if command.opcode not in opcodes])


def forcing(segment: Segment, **registers: int) -> Segment:
    """Every write of these registers gets the given value."""
    forced = {command.opcode: command for command in setting(**registers)}
    return edited(segment, lambda commands: [forced.get(command.opcode, command) for command in commands])
