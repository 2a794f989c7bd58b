"""The RV32IMC backend."""

from microkiln.boards import Board
from microkiln.compiler.backends.scalar import ScalarBackend
from microkiln.compiler.backends.scalar.isa import Isa


class Rv32(ScalarBackend):
    name = "rv32"
    isa = Isa(
        folder="rv32", pairs=3, channels=2, least_pairs=1, unrolled_groups=2, dense_spans=(4, 8, 16), packs_rows=False
    )

    def supports(self, board: Board) -> bool:
        return board.core.architecture == "riscv"
