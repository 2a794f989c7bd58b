"""Makes RISC-V's cycle counters read the emulator's clock. unicorn gives this computer's."""

from functools import partial

import unicorn
from unicorn import riscv_const as riscv

from microkiln.boards.device import Bus
from microkiln.boards.instruction import Instruction
from microkiln.simulator.emulator.counter import Counter

_SHIFTS = {0xB00: 0, 0xB80: 32, 0xC00: 0, 0xC80: 32}  # mcycle and cycle, and their upper halves
_READ, _READ_MASK = 0x2073, 0xFF07F  # csrr, whatever its register and its CSR


class CycleRegisters:
    def __init__(self, engine: unicorn.Uc, counter: Counter, memory: Bus) -> None:
        self._engine, self._counter, self._memory = engine, counter, memory
        self._studied: set[int] = set()
        self._pending: tuple[int, int] | None = None

    def study(self, block: list[Instruction]) -> None:
        """Such a read ends its block, so the register is put right at the start of the next."""
        if not block or not block[-1].mnemonic.startswith(("csrr", "rdcycle")) or block[0].address in self._studied:
            return
        word = int.from_bytes(self._memory.read(block[-1].address, 4), "little")
        if word & _READ_MASK == _READ and word >> 20 in _SHIFTS and (register := word >> 7 & 31):
            self._studied.add(block[0].address)
            self._counter.watch(block[0].address, partial(self._expect, register, _SHIFTS[word >> 20]))
            self._counter.watch(block[-1].address + 4, self._correct)

    def _expect(self, register: int, shift: int) -> None:
        self._pending = register, shift

    def _correct(self) -> None:
        if self._pending:
            (register, shift), self._pending = self._pending, None
            self._engine.reg_write(riscv.UC_RISCV_REG_X0 + register, self._counter.clock >> shift & 0xFFFF_FFFF)
