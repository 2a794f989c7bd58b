"""How long a kernel operation computes, if memory keeps up.

Blocks flow through a pipeline: fetch, MAC array, output stage, write. The slowest stage sets the pace. The rates are
those that Arm publishes in Vela's cost model.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product

from microkiln.boards.ethos_u.configs import NpuConfig
from microkiln.boards.ethos_u.geometry import Shape, ceil_div
from microkiln.boards.ethos_u.memories import Route
from microkiln.boards.ethos_u.operations import SCALE_RECORD_BYTES, KernelOp, Kind
from microkiln.boards.ethos_u.shram import SUB_KERNEL, input_block, is_one_row, jobs_per_block
from microkiln.boards.ethos_u.traffic import read_traffic, stored_depth, write_traffic

# Output stage cycles per element, for one core of 32, 64, 128 and 256 MACs.
_PLAIN = (2, 1, 0.5, 0.25)
_MAX_POOL = (1, 0.5, 0.25, 0.125)
_ADD = (6, 3, 1.5, 0.75)
_WIDE_PRODUCT = (3, 1.5, 0.75, 0.375)
_MUL_TO_32 = (3, 1.5, 0.75, 0.5)
_UNARY_32 = (2, 1, 0.75, 0.625)
_BINARY_32 = (3, 1.5, 1.25, 1.125)
_TABLE = (1, 1, 1, 1)

_SCALE_BYTES_IN_FLIGHT = 256
_JOBS_IN_FLIGHT = 4


@dataclass(frozen=True)
class KernelCycles:
    """`fill` and `drain` are the pipeline's two ends, which neighbouring operations can overlap."""

    fill: float
    steady: float
    drain: float
    mac_active: float
    jobs: int
    bound: str  # "mac", "output" or "latency"

    @property
    def total(self) -> float:
        return self.fill + self.steady + self.drain


def kernel_cycles(config: NpuConfig, kernel: KernelOp, routes: Mapping[int, Route]) -> KernelCycles:
    """`routes` leads from each region that the kernel uses to its memory."""
    ofm, block = kernel.ofm, kernel.block.clipped(kernel.ofm.shape)
    source_block = input_block(config, kernel)
    fetch = max(
        read_traffic(source, source_block, source_block.clipped(source.shape).volume).delay(
            routes[source.region].timing
        )
        for source in kernel.inputs
    )
    store = write_traffic(kernel, block.volume).delay(routes[ofm.region].timing)
    rate = output_cycles_per_element(config, kernel)
    jobs = ofm.shape.tiled(block).volume * jobs_per_block(config, kernel)

    if kernel.kind.is_elementwise:
        elements = ofm.shape.area * stored_depth(ofm, ofm.shape.depth)
        issue = (max(fetch, store) / kernel.block.volume + rate) / _JOBS_IN_FLIGHT
        return KernelCycles(0, elements * max(rate, issue), 0, 0, jobs, "output" if rate >= issue else "latency")

    unit = _micro_block(config, kernel)
    blocks = ofm.shape.tiled(unit).volume / block.tiled(unit).volume  # those at the edges count in part
    mac, output = mac_cycles_per_block(config, kernel), rate * block.volume
    if kernel.scales:
        latency = routes[kernel.scales[0].region].timing.read_latency
        output = max(output, SCALE_RECORD_BYTES * block.depth * latency / _SCALE_BYTES_IN_FLIGHT)
    issue = (mac + output + (abs(fetch - store) if blocks > 1 else 0)) / _JOBS_IN_FLIGHT
    pace, bound = max((mac, "mac"), (output, "output"), (issue, "latency"))
    return KernelCycles(fetch, pace * blocks, min(mac, output) + store, mac * blocks, jobs, bound)


def output_cycles_per_element(config: NpuConfig, kernel: KernelOp) -> float:
    kind = kernel.kind
    rates: tuple[float, ...]
    if kind.is_elementwise and kernel.ifm.element_bytes == 4:
        rates = _BINARY_32 if kind.is_binary else _UNARY_32
    elif kind is Kind.MUL:
        rates = _MUL_TO_32 if kernel.ofm.element_bytes == 4 else _WIDE_PRODUCT
    elif kind in (Kind.ADD, Kind.SUB):
        rates = _ADD
    elif not kind.is_elementwise and kernel.accumulator_bits == 40:
        rates = _WIDE_PRODUCT
    else:
        rates = _MAX_POOL if kind is Kind.MAX_POOL else _PLAIN
    column = (32, 64, 128, 256).index(config.macs // config.cores)
    return max(rates[column], _TABLE[column] if kernel.output.table else 0) / kernel.cores


def mac_cycles_per_block(config: NpuConfig, kernel: KernelOp) -> float:
    """The MAC array visits every micro-block of the block once per step, and a step covers a few taps and channels."""
    unit = _micro_block(config, kernel)
    units = kernel.block.clipped(kernel.ofm.shape).tiled(unit)
    input_depth = min(input_block(config, kernel).depth, kernel.ifm.shape.depth)
    size, y, x = kernel.ifm.element_bytes, kernel.window.y, kernel.window.x
    weight_load = 4 * unit.depth  # a step cannot be shorter than the loading of its weights
    stall = 0 if units.area > 1 else _stall(config, kernel)

    cycles = 0
    for rows, columns in product(_pieces(y.taps), _pieces(x.taps)):
        taps, repeats = rows * columns, 1
        if kernel.kind in (Kind.MAX_POOL, Kind.AVERAGE_POOL):
            steps, step = 1, max(4, taps) * units.area * (1 if config.macs == 32 else 4 * size)
        elif kernel.kind is Kind.DEPTHWISE:
            steps, step = ceil_div(taps, 4), max(weight_load, 4 * units.area * size)
        elif kernel.part_kernel_first:
            steps, step = ceil_div(taps * size, 4), max(weight_load, 4 * units.area)
            repeats = ceil_div(input_depth, 8)
        else:
            steps, step = taps, max(weight_load, 4 * units.area)
        stalls = steps if units.depth == 1 else (steps - 1) * units.depth
        cycles += repeats * (steps * step * units.depth + stalls * stall)
    return cycles * jobs_per_block(config, kernel) / kernel.cores


def _stall(config: NpuConfig, kernel: KernelOp) -> int:
    """The cycles that a lone micro-block must wait for its own accumulators between steps."""
    is_wide = kernel.accumulator_bits == 40
    if config.macs == 32:
        return 7 if is_wide else 3
    return 3 if is_wide and config.macs <= 128 else 2


def _pieces(taps: int) -> list[int]:
    return [min(SUB_KERNEL, taps - first) for first in range(0, taps, SUB_KERNEL)]


def _micro_block(config: NpuConfig, kernel: KernelOp) -> Shape:
    """A one-dimensional convolution of even width lays a 2x2 micro-block out in a row."""
    unit = config.micro_block
    if unit.height == 2 and kernel.kind is Kind.CONV and is_one_row(kernel) and kernel.ofm.shape.width % 2 == 0:
        return Shape(1, 4, unit.depth)
    return unit
