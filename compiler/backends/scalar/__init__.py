"""The backends for cores without SIMD. They share their Python and their C, and differ in their assembly."""

from functools import partial

from microkiln.boards import Board
from microkiln.compiler.backends.portable import tables
from microkiln.compiler.backends.scalar import binary, pool, weighted
from microkiln.compiler.backends.scalar.targets import ARMV6M, RV32, Isa
from microkiln.compiler.backends.shared.checks import quantized
from microkiln.compiler.backends.shared.table import FusedRow, KernelRow, TableBackend


def _kernels(isa: Isa) -> tuple[KernelRow, ...]:
    int8, lower_weighted = quantized("int8"), partial(weighted.lower, isa=isa)
    return (
        KernelRow(("ADD", "MUL", "SUB"), binary.lower, int8, binary.check),
        KernelRow(("AVERAGE_POOL_2D", "MAX_POOL_2D"), pool.lower, int8),
        KernelRow(("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"), lower_weighted, int8, weighted.check),
    )


class _ScalarBackend(TableBackend):
    can_round_once = True
    fused = (FusedRow(tables.PATTERN, tables.lower),)  # where a lookup table can stand for arithmetic, it is faster


class ArmV6M(_ScalarBackend):
    """For Arm cores without the DSP extension: Cortex-M0, M0+ and M3."""

    name = "armv6m"
    kernels = _kernels(ARMV6M)

    def supports(self, board: Board) -> bool:
        return board.core.architecture == "arm" and "dsp" not in board.core.features


class Rv32(_ScalarBackend):
    """For RV32IMC."""

    name = "rv32"
    kernels = _kernels(RV32)

    def supports(self, board: Board) -> bool:
        return board.core.architecture == "riscv"
