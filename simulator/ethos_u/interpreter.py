"""Runs a program's operations one after another. Whether silicon would keep that order is the checker's business."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from microkiln.boards.device import Bus
from microkiln.boards.ethos_u.configs import NpuConfig
from microkiln.boards.ethos_u.errors import at_command
from microkiln.boards.ethos_u.operations import DmaOp, KernelOp
from microkiln.simulator.ethos_u.elementwise import binary, unary
from microkiln.simulator.ethos_u.footprint import Ints
from microkiln.simulator.ethos_u.memory import NpuAddressSpace, Regions
from microkiln.simulator.ethos_u.output_stage import activate
from microkiln.simulator.ethos_u.program import CommandStream
from microkiln.simulator.ethos_u.windowed import convolve, pool


def execute(
    program: CommandStream, regions: Regions, bus: Bus, on_result: Callable[[Ints], None] | None = None
) -> None:
    """`on_result` gets what each kernel operation wrote, by row, column and channel."""
    memory = NpuAddressSpace(program.config, regions, bus)
    for step in program.steps:
        with at_command(step.offset):
            if isinstance(step.operation, KernelOp):
                _compute(program.config, step.operation, memory)
                if on_result:
                    on_result(memory.load(step.operation.ofm))
            elif isinstance(step.operation, DmaOp):
                _copy(step.operation, memory)


def _compute(config: NpuConfig, kernel: KernelOp, memory: NpuAddressSpace) -> None:
    first, *others = (memory.load(source) - source.zero_point for source in kernel.inputs)
    if kernel.kind.has_weights:
        weights, scales = ([memory.read(span) for span in spans] for spans in (kernel.weights, kernel.scales))
        values = convolve(config, kernel, first, weights, scales)
    elif kernel.kind.is_binary:
        values = binary(kernel, first, others[0] if others else np.full((1, 1, 1), kernel.operands.scalar))
    elif kernel.kind.is_elementwise:
        values = unary(kernel, first)
    else:
        values = pool(kernel, first)
    table = kernel.output.table
    memory.store(kernel.ofm, activate(kernel, values, memory.read(table) if table else None))


def _copy(transfer: DmaOp, memory: NpuAddressSpace) -> None:
    data, target = memory.read(transfer.source), transfer.target
    for row in range(transfer.rows):
        place = replace(target, offset=target.offset + row * (target.length + transfer.skip))
        memory.write(place, data[row * target.length : (row + 1) * target.length])
