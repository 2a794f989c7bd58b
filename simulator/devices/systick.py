"""The core's timer. Both of its clock sources are the core's clock."""

CONTROL, RELOAD, VALUE, CALIBRATION = REGISTERS = range(0x10, 0x20, 4)
_ENABLE, _INTERRUPT, _COUNTED = 1, 2, 1 << 16


class SysTick:
    def __init__(self) -> None:
        self._control = self._reload = self._value = 0

    @property
    def cycles_to_interrupt(self) -> int | None:
        return self._cycles_to_zero if self._control & _INTERRUPT else None

    @property
    def _cycles_to_zero(self) -> int | None:
        """From zero it takes one cycle to reload. A reload value of zero stops it there."""
        if not self._control & _ENABLE:
            return None
        return self._value or (self._reload + 1 if self._reload else None)

    def advance(self, cycles: int) -> bool:
        """Whether it interrupts in that time."""
        if (left := self._cycles_to_zero) is None or not cycles:
            return False
        if cycles < left:
            self._value = left - cycles
            return False
        self._value = (left - cycles) % (self._reload + 1)
        self._control |= _COUNTED
        return bool(self._control & _INTERRUPT)

    def read(self, offset: int) -> int:
        value = {CONTROL: self._control, RELOAD: self._reload, VALUE: self._value, CALIBRATION: 0}[offset]
        if offset == CONTROL:
            self._control &= ~_COUNTED
        return value

    def write(self, offset: int, value: int) -> None:
        if offset == CONTROL:
            self._control = self._control & _COUNTED | value & 7
        elif offset == RELOAD:
            self._reload = value & 0xFF_FFFF
        elif offset == VALUE:
            self._control, self._value = self._control & ~_COUNTED, 0
