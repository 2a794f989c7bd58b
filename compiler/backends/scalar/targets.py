"""The instruction sets that the scalar kernels are written for, and what each has registers for."""

from dataclasses import dataclass

from microkiln.compiler.backends.shared.words import WORD
from microkiln.compiler.interface.kernel import Function
from microkiln.templates import Template

CALL_BYTES = 160  # the stack for the registers that assembly saves around a call of C
POINTER_BYTES = 2 * WORD  # the stack for one entry of a table, twice over since an unrolled loop may spill a copy


@dataclass(frozen=True)
class Isa:
    folder: str  # where its templates are
    pairs: int  # the most pairs of pixels in a GEMM tile
    channels: int  # the most channels in a GEMM tile
    least_pairs: int  # the fewest pairs at which the GEMM runs at nearly its full speed
    unrolled_words: int  # how many words of weights the GEMM's inner loop unrolls
    dense_spans: tuple[int, ...]  # the numbers of inputs that a dense layer can hold in registers
    packs_rows: bool  # whether a 3x3 depthwise layer multiplies its upper two rows at once


ARMV6M = Isa("armv6m", pairs=2, channels=1, least_pairs=2, unrolled_words=9, dense_spans=(4,), packs_rows=True)
RV32 = Isa("rv32", pairs=3, channels=2, least_pairs=1, unrolled_words=2, dense_spans=(4, 8, 16), packs_rows=False)


@dataclass(frozen=True)
class Assembly(Template):
    """A function that each instruction set has a template for."""

    path = "kernels/scalar/assembly.S.j2"
    isa: Isa
    name: str

    def function(self) -> Function:
        return Function.of(self.name, self)
