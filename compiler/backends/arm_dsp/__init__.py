"""The Arm DSP backend (Cortex-M4, M7, M33): C that walks the rows, and assembly for the hot loops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from microkiln.boards import Board
from microkiln.compiler.backends.arm_dsp import (
    arithmetic,
    convolution,
    depthwise,
    lookup,
    matrices,
    mean,
    pool,
    recurrent,
    transposed,
)
from microkiln.compiler.backends.base import Backend
from microkiln.compiler.backends.portable import tables
from microkiln.compiler.backends.portable.recurrent import LOWERINGS
from microkiln.compiler.backends.shared.checks import unsuited_types
from microkiln.compiler.backends.shared.words import BYTES
from microkiln.compiler.interface.kernel import Kernel
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ops.quantized import QUANTIZED
from microkiln.compiler.patterns import Match, Pattern, is_op


@dataclass(frozen=True)
class _Family:
    dtypes: tuple[str, ...]
    check: Callable[[Node], bool | str]
    lower: Callable[[Region], Kernel]

    def takes(self, match: Match) -> bool | str:
        node = match.root
        if _multiplies_tensors(node):
            return matrices.check(node)
        dtype = node.output.type.dtype
        return unsuited_types(node, dtype if dtype in self.dtypes else self.dtypes[0]) or self.check(node)


def _multiplies_tensors(node: Node) -> bool:
    return node.op.name == "BATCH_MATMUL" or (node.op.name == "FULLY_CONNECTED" and not node.inputs[1].is_constant)


_FAMILIES = {
    **dict.fromkeys(["ADD", "MUL", "SUB"], _Family(BYTES, arithmetic.check, arithmetic.lower)),
    **dict.fromkeys(["AVERAGE_POOL_2D", "MAX_POOL_2D"], _Family(("int8",), pool.check, pool.lower)),
    **dict.fromkeys(["CONV_2D", "FULLY_CONNECTED"], _Family(QUANTIZED, convolution.check, convolution.lower)),
    **dict.fromkeys(["MEAN", "SUM"], _Family(("int8",), mean.check, mean.lower)),
    "BATCH_MATMUL": _Family(("int8",), matrices.check, matrices.lower),
    "DEPTHWISE_CONV_2D": _Family(QUANTIZED, depthwise.check, depthwise.lower),
    "TRANSPOSE_CONV": _Family(QUANTIZED, transposed.check, transposed.lower),
}


class ArmDsp(Backend):
    name = "arm-dsp"
    can_round_once = True
    is_cpu = True

    def supports(self, board: Board) -> bool:
        return "dsp" in board.core.features

    def patterns(self) -> Sequence[Pattern]:
        own = [Pattern(name.lower(), is_op(name), check=family.takes) for name, family in _FAMILIES.items()]
        return [*own, *recurrent.patterns(), *lookup.patterns()]

    def lower(self, region: Region, board: Board) -> Kernel:
        if region.root.op.name in LOWERINGS:
            return recurrent.lower(region)
        if region.root.op.name not in _FAMILIES or tables.is_table(region):
            return lookup.lower(region)
        name = "BATCH_MATMUL" if _multiplies_tensors(region.root) else region.root.op.name
        return _FAMILIES[name].lower(region)
