"""Catches a model that writes outside its memory, or takes more stack than it said.

A hook on writes would corrupt execution inside an IT block, so memory is compared before and after.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from microkiln.errors import CheckFailed
from microkiln.simulator.emulator.machine import Machine

_PAINT = b"\xa5"
_REACH = 1 << 20  # how far from the arena memory is watched


class OutOfBounds(CheckFailed):
    """The model wrote past a guard. The message names the layer only if memory was checked after each."""


class Guards:
    """`guarded` is the arena with a guard on each side. The stack must be lowest in the board's RAM."""

    def __init__(
        self,
        machine: Machine,
        entry: str,
        guarded: range,
        guard_bytes: int,
        variables: Sequence[range],
        stack_bound: int | None,
        checks_steps: bool,
    ) -> None:
        self.breach: OutOfBounds | None = None
        self._machine, self._entry, self._bound, self._checks_steps = machine, entry, stack_bound, checks_steps
        self._arena = range(guarded.start + guard_bytes, guarded.stop - guard_bytes)
        ram = next(each for each in machine.board.memories if 0 <= guarded.start - each.address < each.size)
        near = range(max(ram.address, guarded.start - _REACH), min(ram.address + ram.size, guarded.stop + _REACH))
        self._spans = [guarded[:guard_bytes], guarded[-guard_bytes:], *_gaps(near, variables)]
        self._before: list[bytes] = []
        self._stack = range(0)
        self._calls = 0

    def before_call(self) -> None:
        self._stack = range(self._machine.board.ram.address, self._machine.stack_pointer)
        self._machine.memory.write(self._stack.start, _PAINT * len(self._stack))
        self._before = [self._read(span) for span in self._spans]

    def after_step(self, label: str) -> None:
        if self._checks_steps:
            self._check(f", in {label}")

    def after_call(self) -> int:
        """Returns the bytes of stack that the call took."""
        used = self._check("")
        self._calls += 1
        return used

    def _check(self, where: str) -> int:
        where = f"on sample {self._calls}{where}"
        for span, before in zip(self._spans, self._before, strict=True):
            if (now := self._read(span)) != before:
                address = span[int((np.frombuffer(now, np.uint8) != np.frombuffer(before, np.uint8)).argmax())]
                place = f"at offset {address - self._arena.start:,} of its {len(self._arena):,} bytes"
                self.breach = OutOfBounds("fault", f"{self._entry} wrote outside its arena {where}, {place}")
                raise self.breach
        used = len(self._read(self._stack).lstrip(_PAINT))
        if self._bound is not None and used > self._bound:
            what = f"took {used:,} bytes of stack, beyond its stated {self._bound:,}"
            self.breach = OutOfBounds("stack-bound", f"{self._entry} {what}, {where}")
            raise self.breach
        return used

    def _read(self, span: range) -> bytes:
        return self._machine.memory.read(span.start, len(span))


def writable_sections(image: Path) -> list[range]:
    """Where the image has its variables and its stack."""
    with image.open("rb") as file:
        return [
            range(section["sh_addr"], section["sh_addr"] + section["sh_size"])
            for section in ELFFile(file).iter_sections()
            if section["sh_flags"] & SH_FLAGS.SHF_ALLOC
            and (section["sh_flags"] & SH_FLAGS.SHF_WRITE or section["sh_type"] == "SHT_NOBITS")
        ]


def _gaps(whole: range, taken: Sequence[range]) -> Iterator[range]:
    start = whole.start
    for span in (*sorted(taken, key=lambda span: span.start), range(whole.stop, whole.stop)):
        if gap := range(start, min(span.start, whole.stop)):
            yield gap
        start = max(start, span.stop)
