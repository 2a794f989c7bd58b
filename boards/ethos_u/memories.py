"""How fast the memories behind the NPU's two ports are, and which of them a model's regions are in."""

from dataclasses import dataclass
from enum import Enum
from typing import TypeVar

from microkiln.boards.ethos_u.configs import NpuConfig

PORTS = 2
_T = TypeVar("_T")


@dataclass(frozen=True)
class MemoryTiming:
    """A memory's speed, in NPU clocks. A burst shorter than `burst_bytes` takes as long as a full one."""

    bytes_per_cycle: float
    burst_bytes: int
    read_latency: int
    write_latency: int


@dataclass(frozen=True)
class Route:
    """The way to a memory."""

    port: int
    timing: MemoryTiming


@dataclass(frozen=True)
class System:
    """SRAM behind port 0, and flash or DRAM behind port 1."""

    name: str
    clock_hz: int
    sram: MemoryTiming
    external: MemoryTiming


U55_SYSTEM = System(
    "Ethos_U55_High_End_Embedded", 500_000_000, MemoryTiming(8, 32, 32, 32), MemoryTiming(1, 128, 64, 0)
)
U65_SYSTEM = System(
    "Ethos_U65_High_End", 1_000_000_000, MemoryTiming(16, 32, 32, 32), MemoryTiming(3.75, 128, 500, 250)
)


def default_system(config: NpuConfig) -> System:
    """The figures that Vela's configuration file gives under the same name."""
    return U65_SYSTEM if config.is_u65 else U55_SYSTEM


class MemoryMode(Enum):
    SHARED_SRAM = "shared-sram"
    SRAM_ONLY = "sram-only"
    DEDICATED_SRAM = "dedicated-sram"

    def routes(self, system: System) -> tuple[Route, Route, Route]:
        """The routes to the constants, the arena and the fast scratch. Commands lie with the constants."""
        return self.place(Route(0, system.sram), Route(1, system.external))

    def place(self, sram: _T, external: _T) -> tuple[_T, _T, _T]:
        """Which of the two holds the constants, the arena and the fast scratch."""
        return (
            sram if self is MemoryMode.SRAM_ONLY else external,
            external if self is MemoryMode.DEDICATED_SRAM else sram,
            sram,
        )
