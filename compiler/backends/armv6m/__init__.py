"""The backend for Arm cores without the DSP extension: Cortex-M0, M0+ and M3."""

from microkiln.boards import Board
from microkiln.compiler.backends.scalar import ScalarBackend
from microkiln.compiler.backends.scalar.isa import Isa


class ArmV6M(ScalarBackend):
    name = "armv6m"
    isa = Isa(folder="armv6m", pairs=2, channels=1, least_pairs=2, unrolled_groups=9, dense_spans=(4,), packs_rows=True)

    def supports(self, board: Board) -> bool:
        return board.core.architecture == "arm" and "dsp" not in board.core.features
