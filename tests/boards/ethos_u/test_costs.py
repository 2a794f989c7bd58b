"""The SHRAM rules and the timing formulas, on operations small enough to work out by hand."""

from dataclasses import replace

import pytest

from microkiln.boards.ethos_u import shram
from microkiln.boards.ethos_u.configs import CONFIGS
from microkiln.boards.ethos_u.cycles import kernel_cycles, mac_cycles_per_block
from microkiln.boards.ethos_u.geometry import Shape
from microkiln.boards.ethos_u.memories import U55_SYSTEM, MemoryMode
from microkiln.boards.ethos_u.operations import FeatureMap, KernelOp, Kind, NpuAxis, NpuWindow, ShramLayout, Span
from microkiln.boards.ethos_u.traffic import Traffic, kernel_traffic
from tests.support import vela
from tests.support.environment import needs_shared

U55 = CONFIGS["ethos-u55-128"]
ROUTES = dict(enumerate(MemoryMode.SHARED_SRAM.routes(U55_SYSTEM)))
MAP = FeatureMap(1, Shape(16, 16, 64), 1, True, True, 0, (0, 0, 0, 0), 16, 16, 16, 1024, 16, 256)
THREE = NpuAxis(3, pad_before=1, pad_after=1)
CONV = KernelOp(
    Kind.CONV, MAP, MAP, Shape(4, 8, 32), ShramLayout(0, 0), NpuWindow(THREE, THREE), weights=(Span(0, 0, 1000),)
)


def test_banks():
    assert shram.input_block(U55, CONV) == (6, 10, 32)
    assert shram.plan_layout(U55, CONV) == ShramLayout(input_end=6, accumulator_start=14)
    assert shram.accumulator_banks(U55, replace(CONV, accumulator_bits=40)) == 12
    assert shram.plan_layout(U55, replace(CONV, block=Shape(8, 8, 64))) is None


def test_a_depth_first_convolution_can_fill_the_array():
    cycles = kernel_cycles(U55, CONV, ROUTES)
    assert (cycles.steady, cycles.bound, cycles.jobs) == (CONV.macs / 128, "mac", 32)


def test_part_kernel_first_pays_for_padded_taps():
    assert mac_cycles_per_block(U55, replace(CONV, part_kernel_first=True)) == mac_cycles_per_block(U55, CONV) * 12 / 9


def test_each_block_fetches_its_input_and_each_position_the_weights():
    assert [(item.region, item.size) for item in kernel_traffic(U55, CONV)] == [
        (1, 16384),
        (1, 16 * 60 * 64),
        (0, 8000),
    ]


def test_short_runs_waste_bursts():
    assert [Traffic(1, False, 64, run).cycles(U55_SYSTEM.sram) for run in (None, 64, 8)] == [8, 8, 32]


@needs_shared
@pytest.mark.parametrize("name", vela.COMPILED_MODELS)
def test_planned_layouts_are_velas(name):
    program = vela.only_segment(vela.shared_model(name)).program
    kernels = [step.operation for step in program.steps if isinstance(step.operation, KernelOp)]
    assert [shram.plan_layout(program.config, kernel) for kernel in kernels] == [kernel.layout for kernel in kernels]
