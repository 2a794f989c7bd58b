"""The instruction sets that the scalar kernels are written for, and what each has registers for."""

from dataclasses import dataclass

from microkiln.compiler.backends.shared.words import WORD
from microkiln.compiler.interface.kernel import Function
from microkiln.templates import Template

CALL_BYTES = 160  # of stack, for the registers that assembly saves around a call of C
POINTER_BYTES = 2 * WORD  # of stack for an entry of a table, as a compiler that unrolls its loop spills as much again


@dataclass(frozen=True)
class Isa:
    folder: str  # of its templates
    pairs: int  # of pixels, and
    channels: int  # for which a convolution has accumulators at once
    least_pairs: int  # that it multiplies at nearly its full speed
    unrolled_groups: int  # of four weights, in a convolution's inner loop
    dense_spans: tuple[int, ...]  # the numbers of inputs that a dense layer can hold at once
    packs_rows: bool  # whether a 3x3 depthwise layer multiplies its upper two rows at once


ARMV6M = Isa("armv6m", pairs=2, channels=1, least_pairs=2, unrolled_groups=9, dense_spans=(4,), packs_rows=True)
RV32 = Isa("rv32", pairs=3, channels=2, least_pairs=1, unrolled_groups=2, dense_spans=(4, 8, 16), packs_rows=False)


@dataclass(frozen=True)
class Assembly(Template):
    """A function that each instruction set has a template for."""

    path = "kernels/scalar/assembly.S.j2"
    isa: Isa
    name: str

    def function(self) -> Function:
        return Function.of(self.name, self)
