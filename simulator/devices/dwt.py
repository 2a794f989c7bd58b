"""The cycle counter of Arm's DWT unit: a `microkiln.boards.device.Device`."""

ADDRESS = 0xE000_1000

_CONTROL, _CYCLES = 0x00, 0x04
_COUNT = 1


class Dwt:
    """Its other registers are plain storage. It needs no TRCENA, as when a debugger is attached."""

    size = 0x1000
    interrupt = False
    busy_cycles = None

    def __init__(self) -> None:
        self._registers: dict[int, int] = {}

    def read(self, offset: int) -> int:
        return self._registers.get(offset, 0)

    def write(self, offset: int, value: int) -> None:
        self._registers[offset] = value

    def advance(self, cycles: int) -> None:
        if self.read(_CONTROL) & _COUNT:
            self.write(_CYCLES, (self.read(_CYCLES) + cycles) % 2**32)
