"""The transmitter of a CMSDK APB UART: a `microkiln.boards.device.Device`."""

from collections.abc import Callable

_DATA, _CONTROL, _BAUD_DIVIDER = 0x00, 0x08, 0x10
_TRANSMIT = 1


class Uart:
    """It sends at once, so it is never full. It receives nothing, and never interrupts."""

    size = 0x1000
    interrupt = False
    busy_cycles = None

    def __init__(self, send: Callable[[bytes], None]) -> None:
        self._send = send
        self._settings = {_CONTROL: 0, _BAUD_DIVIDER: 0}

    def read(self, offset: int) -> int:
        return self._settings.get(offset, 0)

    def write(self, offset: int, value: int) -> None:
        if offset in self._settings:
            self._settings[offset] = value
        elif offset == _DATA and self._settings[_CONTROL] & _TRANSMIT:
            self._send(bytes([value & 0xFF]))

    def advance(self, cycles: int) -> None:
        pass
