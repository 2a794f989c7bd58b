"""When each operation runs, and for how long. The simulator's timing and the compiler's scheduling share it."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil

from microkiln.boards.ethos_u.configs import NpuConfig
from microkiln.boards.ethos_u.cycles import kernel_cycles
from microkiln.boards.ethos_u.memories import PORTS, Route
from microkiln.boards.ethos_u.operations import DmaOp, KernelOp, Operation
from microkiln.boards.ethos_u.traffic import Traffic, kernel_traffic, transfer_traffic

_COMMANDS = -1  # stands in for a region in the traffic of fetching commands


@dataclass(frozen=True)
class OperationTiming:
    offset: int
    name: str  # "CONV", "ADD", ..., or "DMA"
    start: int
    end: int
    cycles: int  # by how much it delays the end of the stream so far; these add up to the total
    macs: int
    bound: str  # "mac", "output", "latency", "axi0" or "axi1"


@dataclass(frozen=True)
class StreamTiming:
    """A stream's times, in NPU clocks, and its bus beats for each port."""

    config: NpuConfig
    operations: tuple[OperationTiming, ...]
    total_cycles: int
    active_cycles: int  # the time with an operation under way; the rest is spent waiting for commands
    mac_cycles: int
    read_beats: tuple[int, ...]
    write_beats: tuple[int, ...]

    @property
    def macs(self) -> int:
        return sum(operation.macs for operation in self.operations)

    @property
    def mac_use(self) -> float:
        """Useful MACs as a fraction of what the array could have done in the time."""
        return self.macs / (self.config.macs * self.total_cycles)


class _Port:
    """Serves one request at a time. A request takes whatever moments the earlier ones have left free."""

    def __init__(self) -> None:
        self._edges: list[int] = []  # the busy periods, as start, end, start, end, ...

    def reserve(self, start: int, cycles: int) -> int:
        """Returns the time at which the request is complete."""
        edges = self._edges
        first = last = bisect_right(edges, start) // 2 * 2
        if first < len(edges):
            start = min(start, edges[first])
        end = start + cycles
        while last < len(edges) and edges[last] < end:
            end += edges[last + 1] - edges[last]
            last += 2
        edges[first:last] = start, end
        return end


class Timeline:
    """Commands issue in order and block only at a wait or a full queue. Kernels and transfers each run in order."""

    def __init__(self, config: NpuConfig, routes: Mapping[int, Route], command_route: Route) -> None:
        self._config, self._routes = config, {**routes, _COMMANDS: command_route}
        self._ports = [_Port() for _ in range(PORTS)]
        self._beats: Counter[tuple[int, bool]] = Counter()
        self.operations: list[OperationTiming] = []
        self._now = command_route.timing.read_latency  # the time of the command being issued
        self._fetched = self._fetch_time = self._end = 0
        self._mac_cycles = self._drain = 0.0
        self.kernel_ends = [0]
        self.transfer_ends = [0]

    def issue(self, offset: int, operation: Operation) -> None:
        """`offset` is that of the command which starts the operation."""
        self.fetch_commands(offset + 4)
        if isinstance(operation, KernelOp):
            self._kernel(offset, operation)
        elif isinstance(operation, DmaOp):
            self._transfer(offset, operation)
        else:
            self._wait(self.transfer_ends if operation.for_transfers else self.kernel_ends, operation.remaining)

    def fetch_commands(self, end: int) -> None:
        """The commands up to the next operation are fetched while the previous one waits to issue."""
        size = (end - self._fetched) + -end % self._config.beat_bytes
        if size > 0:
            traffic = Traffic(_COMMANDS, False, size)
            self._move([traffic], self._fetch_time)
            # These few bytes slip in between the bursts of longer requests.
            self._fetch_time += ceil(traffic.cycles(self._routes[_COMMANDS].timing))
            self._fetched += size
            self._fetch_time = self._now = max(self._now, self._fetch_time)

    def _wait(self, ends: list[int], remaining: int) -> None:
        if remaining < len(ends):
            self._now = max(self._now, ends[-1 - remaining])

    def _kernel(self, offset: int, kernel: KernelOp) -> None:
        self._wait(self.kernel_ends, self._config.kernels_in_flight - 1)
        cycles, previous_end = kernel_cycles(self._config, kernel, self._routes), self.kernel_ends[-1]
        # The first blocks can be fetched and computed while the previous operation drains. But BLOCKDEP lets only
        # so many jobs start before that one ends.
        overlap = self._drain + cycles.fill
        if kernel.blockdep < cycles.jobs:
            overlap = min(overlap, kernel.blockdep * cycles.steady / cycles.jobs)
        start = max(self._now, previous_end - int(overlap))
        computed = start + ceil(cycles.total)
        moved, port = self._move(kernel_traffic(self._config, kernel), start)
        end = max(computed, moved, previous_end)
        self._drain = cycles.drain
        self._mac_cycles += cycles.mac_active
        self.kernel_ends.append(end)
        self._record(offset, kernel.kind.name, start, end, kernel.macs, port if moved > computed else cycles.bound)

    def _transfer(self, offset: int, transfer: DmaOp) -> None:
        self._wait(self.transfer_ends, self._config.transfers_in_flight - 1)
        latency = self._routes[transfer.source.region].timing.read_latency
        start = max(self._now + latency, self.transfer_ends[-1])
        # The slower memory sets the pace. The faster one sees only a trickle, which waits for nothing.
        ends = sorted(transfer_traffic(transfer), key=lambda end: end.cycles(self._routes[end.region].timing))
        moved, port = [self._move([end], start) for end in ends][-1]
        self.transfer_ends.append(moved)
        self._record(offset, "DMA", self._now, moved, 0, port)

    def result(self) -> StreamTiming:
        reads, writes = (tuple(self._beats[port, is_write] for port in range(PORTS)) for is_write in (False, True))
        total = self._end if self.operations else self._now
        active = reached = 0
        for operation in sorted(self.operations, key=lambda operation: operation.start):
            active += max(0, operation.end - max(operation.start, reached))
            reached = max(reached, operation.end)
        return StreamTiming(self._config, tuple(self.operations), total, active, ceil(self._mac_cycles), reads, writes)

    def _move(self, traffic: list[Traffic], start: int) -> tuple[int, str]:
        """When the traffic is through, and the name of the port that took longest."""
        busy: dict[int, float] = {}
        for item in traffic:
            route = self._routes[item.region]
            busy[route.port] = busy.get(route.port, 0) + item.cycles(route.timing)
            self._beats[route.port, item.is_write] += item.beats(self._config)
        return max((self._ports[port].reserve(start, ceil(cycles)), f"axi{port}") for port, cycles in busy.items())

    def _record(self, offset: int, name: str, start: int, end: int, macs: int, bound: str) -> None:
        self.operations.append(OperationTiming(offset, name, start, end, max(0, end - self._end), macs, bound))
        self._end = max(self._end, end)
