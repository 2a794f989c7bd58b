"""The one rule that must hold before a stream from a file goes into firmware: it stays inside its regions.

It also covers streams whose size or arithmetic the model does not.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from microkiln.boards.ethos_u import fields
from microkiln.boards.ethos_u.commands import Command, Opcode
from microkiln.boards.ethos_u.errors import at_command, corrupt_stream
from microkiln.boards.ethos_u.operations import SHRAM, FeatureMap, Span
from microkiln.boards.ethos_u.stream import Payload, parse_commands
from microkiln.simulator.ethos_u.checker.addressing import outside_region
from microkiln.simulator.ethos_u.checker.findings import Finding, require_no_findings
from microkiln.simulator.ethos_u.footprint import channel_offsets, pixel_offsets
from microkiln.simulator.ethos_u.memory import MemoryRegion, Regions
from microkiln.simulator.ethos_u.registers import Registers

_KERNELS = Opcode.CONV, Opcode.DEPTHWISE, Opcode.POOL, Opcode.ELEMENTWISE
# The bits that have no bearing on any address.
_ARITHMETIC = {Opcode.ACTIVATION: -1, Opcode.ACC_FORMAT: -1, Opcode.KERNEL_STRIDE: fields.SMALL_SUB_KERNELS.put(1)}

_Reach = tuple[str, int, int, int]  # a role, a region, and the first byte and the end


def require_inside(payload: Payload, regions: Regions) -> None:
    registers = Registers(payload.config)
    for offset, command in parse_commands(payload.stream):
        if command.opcode is Opcode.STOP:
            return
        if command.opcode.sets_register:
            registers.set(replace(command, parameter=command.parameter & ~_ARITHMETIC.get(command.opcode, 0)))
            continue
        with at_command(offset):
            reaches = list(_reaches(registers, command))
        require_no_findings(
            [
                Finding(offset, *problem)
                for position, (role, number, low, high) in enumerate(reaches)
                if number != SHRAM
                for problem in outside_region(
                    role, not position, number, regions.get(number, MemoryRegion(0, 0)), low, high
                )
            ]
        )
    raise corrupt_stream("it has no STOP")


def _reaches(registers: Registers, command: Command) -> Iterator[_Reach]:
    """The ranges of bytes that the operation touches, with its result first."""
    if command.opcode is Opcode.DMA_START:
        transfer = registers.transfer()
        target, last = transfer.target, (transfer.rows - 1) * (transfer.target.length + transfer.skip)
        yield "target", target.region, target.offset + min(last, 0), target.offset + max(last, 0) + target.length
        yield _of_span("source", transfer.source)
    elif command.opcode in _KERNELS:
        kernel = registers.kernel(command)
        yield from map(_of_map, ("output", "input", "second input"), (kernel.ofm, *kernel.inputs))
        yield from (_of_span("weights", span) for span in kernel.weights)
        yield from (_of_span("scales", span) for span in kernel.scales)


def _of_span(role: str, span: Span) -> _Reach:
    return role, span.region, span.offset, span.offset + span.length


def _of_map(role: str, place: FeatureMap) -> _Reach:
    """Within a tile the addresses are linear, so the corners of the tiles decide."""

    def edges(size: int, *cuts: int) -> list[range]:
        return [range(at, at + 1) for at in {0, size - 1, *cuts, *(cut - 1 for cut in cuts)} if at < size]

    height, width, depth = place.shape
    corners = product(edges(height, place.height0, place.height1), edges(width, place.width0))
    pixels = [int(pixel_offsets(place, *corner).item()) for corner in corners]
    channels = channel_offsets(place, np.arange(depth))
    return (
        role,
        place.region,
        min(pixels) + int(channels.min()),
        max(pixels) + int(channels.max()) + place.element_bytes,
    )
