"""The registers through which the CPU drives the NPU."""

from enum import IntEnum, IntFlag

WINDOW_BYTES = 0x1000
COUNTERS = 4
CYCLE_COUNTER = 31  # its bit in the PMU's masks; event counter n has bit n


class Register(IntEnum):
    ID = 0x000
    STATUS = 0x004
    CMD = 0x008
    RESET = 0x00C
    QBASE = 0x010  # two words
    QREAD = 0x018
    QCONFIG = 0x01C
    QSIZE = 0x020
    PROT = 0x024
    CONFIG = 0x028
    LOCK = 0x02C
    REGIONCFG = 0x03C
    AXI_LIMIT = 0x040  # four words
    BASEP = 0x080  # two words for each region
    PMCR = 0x180
    PMCNTENSET = 0x184
    PMCNTENCLR = 0x188
    PMOVSSET = 0x18C
    PMOVSCLR = 0x190
    PMINTSET = 0x194
    PMINTCLR = 0x198
    PMCCNTR = 0x1A0  # two words, 48 bits
    PMCCNTR_CFG = 0x1A8
    PMCAXI_CHAN = 0x1AC
    PMEVCNTR = 0x300  # a word for each counter
    PMEVTYPER = 0x380  # likewise


class Status(IntFlag):
    RUNNING = 1 << 0
    IRQ = 1 << 1
    BUS_FAULT = 1 << 2
    RESETTING = 1 << 3
    PARSE_ERROR = 1 << 4
    END_REACHED = 1 << 5
    PMU_IRQ = 1 << 6
    WEIGHT_FAULT = 1 << 7
    ECC_FAULT = 1 << 8


class Cmd(IntFlag):
    START = 1 << 0
    CLEAR_IRQ = 1 << 1
    CLOCK_Q = 1 << 2
    POWER_Q = 1 << 3
    STOP = 1 << 4


class PmuControl(IntFlag):
    ENABLE = 1 << 0
    RESET_EVENTS = 1 << 1
    RESET_CYCLES = 1 << 2


class Event(IntEnum):
    NONE = 0x000
    CYCLE = 0x011
    IDLE = 0x020
    ACTIVE = 0x023
    MAC_ACTIVE = 0x030
    AXI0_READ_BEAT = 0x082
    AXI0_WRITE_BEAT = 0x087
    AXI1_READ_BEAT = 0x182
    AXI1_WRITE_BEAT = 0x187


def port_of(memory_type: int) -> int:
    """The port that QCONFIG, or a region's two bits of REGIONCFG, selects."""
    return memory_type >> 1 & 1
