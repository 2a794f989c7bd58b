"""The performance counters."""

from collections.abc import Mapping

from microkiln.boards.ethos_u.errors import unmodelled
from microkiln.simulator.ethos_u.host_registers import COUNTERS, CYCLE_COUNTER, Event, PmuControl, Register

_ALL_COUNTERS = 1 << CYCLE_COUNTER | (1 << COUNTERS) - 1
_COUNTS = range(Register.PMEVCNTR, Register.PMEVCNTR + 4 * COUNTERS, 4)
_TYPES = range(Register.PMEVTYPER, Register.PMEVTYPER + 4 * COUNTERS, 4)
# Each mask has a register that sets bits and, a word later, one that clears them.
_MASKS = (Register.PMCNTENSET, Register.PMOVSSET, Register.PMINTSET)
_WORD = 0xFFFFFFFF


class Pmu:
    def __init__(self) -> None:
        self._enabled = False
        self._masks: dict[int, int] = dict.fromkeys(_MASKS, 0)
        self._counts = dict.fromkeys([*range(COUNTERS), CYCLE_COUNTER], 0)
        self._events = [Event.NONE] * COUNTERS
        self._start = self._stop = Event.NONE  # the events that start and stop the cycle counter
        self._cycling = True
        self._channel = 0

    @property
    def interrupt(self) -> bool:
        return bool(self._masks[Register.PMOVSSET] & self._masks[Register.PMINTSET])

    def count(self, events: Mapping[Event, int], running: bool) -> None:
        """Takes the events of a period that lies wholly inside a job, or wholly outside."""
        if not self._enabled or not events[Event.CYCLE]:
            return
        triggers = events.keys() - {Event.IDLE} if running else events.keys()
        if self._start in triggers or self._stop in triggers:
            self._cycling = self._start in triggers
        sources = {**dict(enumerate(self._events)), CYCLE_COUNTER: Event.CYCLE if self._cycling else Event.NONE}
        for counter, event in sources.items():
            if self._masks[Register.PMCNTENSET] >> counter & 1:
                period = 1 << (48 if counter == CYCLE_COUNTER else 32)
                wraps, self._counts[counter] = divmod(self._counts[counter] + events.get(event, 0), period)
                self._masks[Register.PMOVSSET] |= bool(wraps) << counter

    def read(self, offset: int) -> int:
        if offset in _COUNTS:
            return self._counts[_COUNTS.index(offset)]
        if offset in _TYPES:
            return self._events[_TYPES.index(offset)]
        values: dict[int, int] = {
            Register.PMCR: COUNTERS << 11 | self._enabled,
            Register.PMCCNTR: self._counts[CYCLE_COUNTER] & _WORD,
            Register.PMCCNTR + 4: self._counts[CYCLE_COUNTER] >> 32,
            Register.PMCCNTR_CFG: self._stop << 16 | self._start,
            Register.PMCAXI_CHAN: self._channel,
            **{register + step: mask for register, mask in self._masks.items() for step in (0, 4)},
        }
        if offset not in values:
            raise unmodelled(f"reading the register at {offset:#x}")
        return values[offset]

    def write(self, offset: int, value: int) -> None:
        if offset == Register.PMCR:
            self._enabled = bool(value & PmuControl.ENABLE)
            if value & PmuControl.RESET_EVENTS:
                self._counts.update(dict.fromkeys(range(COUNTERS), 0))
            if value & PmuControl.RESET_CYCLES:
                self._counts[CYCLE_COUNTER] = 0
        elif offset in self._masks:
            self._masks[offset] |= value & _ALL_COUNTERS
        elif offset - 4 in self._masks:
            self._masks[offset - 4] &= ~value
        elif offset == Register.PMCCNTR:
            self._counts[CYCLE_COUNTER] = self._counts[CYCLE_COUNTER] & ~_WORD | value
        elif offset == Register.PMCCNTR + 4:
            self._counts[CYCLE_COUNTER] = self._counts[CYCLE_COUNTER] & _WORD | (value & 0xFFFF) << 32
        elif offset == Register.PMCCNTR_CFG:
            self._start, self._stop = _event(value), _event(value >> 16)
            self._cycling = self._start is Event.NONE
        elif offset == Register.PMCAXI_CHAN:
            self._channel = value  # it steers only the latency events
        elif offset in _COUNTS:
            self._counts[_COUNTS.index(offset)] = value
        elif offset in _TYPES:
            self._events[_TYPES.index(offset)] = _event(value)
        else:
            raise unmodelled(f"writing the register at {offset:#x}")


def _event(value: int) -> Event:
    try:
        return Event(value & 0x3FF)
    except ValueError:
        raise unmodelled(f"PMU event {value & 0x3FF:#x}") from None
