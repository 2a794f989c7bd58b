"""The interrupt controller, and the page of system registers that it shares with SysTick.

Exceptions go by their numbers: interrupt n is exception 16 + n.
"""

from collections.abc import Callable

from microkiln.simulator.devices import systick

PAGE, PAGE_BYTES = 0xE000_E000, 0x1000
PEND_SV, SYSTICK, FIRST_INTERRUPT = 14, 15, 16
LOWEST_PRIORITY = 256  # thread mode has it; a smaller number is more urgent

_SET_ENABLE, _CLEAR_ENABLE, _SET_PENDING, _CLEAR_PENDING, _ACTIVE = range(0x100, 0x380, 0x80)
_PRIORITIES, _ICSR, _VTOR, _SCR, _SYSTEM_PRIORITIES = 0x400, 0xD04, 0xD08, 0xD10, 0xD14
_ICSR_SET_BITS = {PEND_SV: 28, SYSTICK: 26}  # the bit below each one clears that exception
_SEV_ON_PEND = 1 << 4
_MPU_TYPE, _MPU_NUMBER, _MPU_REGION, _MPU_REGIONS = 0xD90, 0xD98, range(0xD9C, 0xDA4), 8


class Nvic:
    """A register that is not named here is plain storage: start-up code may set it, but nothing comes of that."""

    def __init__(self, vectors: int) -> None:
        self.systick = systick.SysTick()
        self.enabled = {PEND_SV, SYSTICK}
        self.pending: set[int] = set()
        self.active: list[int] = []  # the innermost last
        self.event = False  # what WFE waits for
        self.listeners: list[Callable[[int, int], None]] = []  # told the offset and value of writes to plain storage
        self._raised: set[int] = set()
        self._storage = bytearray(PAGE_BYTES + len(_MPU_REGION) * _MPU_REGIONS)
        self.write(_VTOR, 4, vectors)
        self.write(_MPU_TYPE, 4, _MPU_REGIONS << 8)

    @property
    def vectors(self) -> int:
        return self.read(_VTOR, 4) & ~0x7F

    def priority(self, number: int) -> int:
        return self._storage[
            _PRIORITIES + number - FIRST_INTERRUPT if number >= FIRST_INTERRUPT else _SYSTEM_PRIORITIES + number
        ]

    def due(self, mask: int = LOWEST_PRIORITY) -> int | None:
        """The most urgent pending exception that outranks both `mask` and those that are running."""
        limit = min([mask, *map(self.priority, self.active)])
        ready = (number for number in sorted(self.pending & self.enabled) if self.priority(number) < limit)
        return min(ready, key=self.priority, default=None)

    def pend(self, number: int) -> None:
        self.event |= number not in self.pending and bool(self._storage[_SCR] & _SEV_ON_PEND)
        self.pending.add(number)

    def drive(self, interrupt: int, level: bool) -> None:
        """A line pends its interrupt when it rises, and again if it is still high after the handler."""
        number = FIRST_INTERRUPT + interrupt
        if level and not (number in self._raised and number in self.active):
            self.pend(number)
        (self._raised.add if level else self._raised.discard)(number)

    def read(self, offset: int, size: int) -> int:
        word, shift = offset & ~3, 8 * (offset & 3)
        if word in systick.REGISTERS:
            value = self.systick.read(word)
        elif word == _ICSR:
            value = sum(1 << bit for number, bit in _ICSR_SET_BITS.items() if number in self.pending)
            value |= self.active[-1] if self.active else 0
        elif _SET_ENABLE <= word < _ACTIVE + 0x40:
            members = (self.enabled, self.pending, self.active)[word // 0x100 - 1]
            value = sum(1 << bit for bit, number in enumerate(_numbers(word)) if number in members)
        else:
            return int.from_bytes(self._storage[self._place(offset, size)], "little")
        return value >> shift & (1 << 8 * size) - 1

    def write(self, offset: int, size: int, value: int) -> None:
        word, bits = offset & ~3, value << 8 * (offset & 3)
        if word in systick.REGISTERS:
            self.systick.write(word, bits)
        elif word == _ICSR:
            for number, bit in _ICSR_SET_BITS.items():
                if bits >> bit & 1:
                    self.pend(number)
                elif bits >> bit - 1 & 1:
                    self.pending.discard(number)
        elif _SET_ENABLE <= word < _ACTIVE:
            change = (self.enabled.add, self.enabled.discard, self.pend, self.pending.discard)[word // 0x80 - 2]
            for bit, number in enumerate(_numbers(word)):
                if bits >> bit & 1:
                    change(number)
        else:
            self._storage[self._place(offset, size)] = value.to_bytes(size, "little")
            for listener in self.listeners:
                listener(offset, value)

    def _place(self, offset: int, size: int) -> slice:
        """Each of the MPU's regions has its own two registers, which are stored after the page."""
        if offset in _MPU_REGION:
            offset += PAGE_BYTES - _MPU_REGION.start + len(_MPU_REGION) * (self._storage[_MPU_NUMBER] % _MPU_REGIONS)
        return slice(offset, offset + size)


def _numbers(offset: int) -> range:
    """The exceptions of the 32 bits of a word in one of the banks."""
    first = FIRST_INTERRUPT + offset % 0x80 * 8
    return range(first, first + 32)
