"""Float kernels for Arm's FPU. They multiply and add separately, which takes two cycles on a Cortex-M4, not three."""

from collections.abc import Callable, Sequence
from functools import partial

from microkiln.boards import Board
from microkiln.compiler.backends.arm_fpu import convolution, depthwise, matrices, quantize
from microkiln.compiler.backends.base import Backend
from microkiln.compiler.backends.shared.arm.matrices import check_layout
from microkiln.compiler.interface.kernel import Kernel
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.patterns import Match, Pattern, is_op

_KERNELS = {
    "BATCH_MATMUL": (check_layout, matrices.lower),
    "CONV_2D": (convolution.check, convolution.lower),
    "DEPTHWISE_CONV_2D": (depthwise.check, depthwise.lower),
    "FULLY_CONNECTED": (convolution.check, convolution.lower),
    "QUANTIZE": (quantize.check, quantize.lower),
}


class ArmFpu(Backend):
    name = "arm-fpu"
    can_round_once = True
    is_cpu = True

    def supports(self, board: Board) -> bool:
        return board.core.architecture == "arm" and board.float_abi == "hard"

    def patterns(self) -> Sequence[Pattern]:
        return [
            Pattern(name.lower(), is_op(name), check=partial(_check_floats, check))
            for name, (check, _) in _KERNELS.items()
        ]

    def lower(self, region: Region, board: Board) -> Kernel:
        _, lower = _KERNELS[region.root.op.name]
        return lower(region)


def _check_floats(check: Callable[[Node], bool | str], match: Match) -> bool | str:
    others = [tensor.type.dtype for tensor in match.root.inputs if tensor.type.dtype != "float32"]
    return f"it has {others[0]} inputs, not float32" if others else check(match.root)
