"""Rules on operations that can be in flight together."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, product

from microkiln.boards.ethos_u.configs import NpuConfig
from microkiln.boards.ethos_u.geometry import Shape
from microkiln.boards.ethos_u.operations import DmaOp, FeatureMap, KernelOp, NpuAxis, Wait
from microkiln.boards.ethos_u.shram import MAX_BLOCK, destroys_tables, input_block
from microkiln.simulator.ethos_u.checker.accesses import Access
from microkiln.simulator.ethos_u.checker.findings import Problem, Rule
from microkiln.simulator.ethos_u.footprint import Box


@dataclass(frozen=True)
class Issued:
    offset: int
    operation: KernelOp | DmaOp
    accesses: list[Access]


class InFlight:
    """The operations that may be unfinished, however slow they are. Only a wait or a full queue proves one done."""

    def __init__(self, config: NpuConfig) -> None:
        self._config = config
        self._kernels: deque[Issued] = deque(maxlen=config.kernels_in_flight)
        self._transfers: deque[Issued] = deque(maxlen=config.transfers_in_flight)

    def wait(self, wait: Wait) -> None:
        queue = self._transfers if wait.for_transfers else self._kernels
        while len(queue) > wait.remaining:
            queue.popleft()

    def check(self, issued: Issued) -> Iterator[Problem]:
        if isinstance(issued.operation, KernelOp):
            yield from _conflicts(Rule.DMA_WAIT, issued, self._transfers)
            if self._kernels:
                yield from _check_blockdep(self._config, self._kernels[-1], issued)
            self._kernels.append(issued)
        else:
            self.wait(Wait(True, self._config.transfers_in_flight - 1))
            yield from _conflicts(Rule.DMA_WAIT, issued, self._transfers)
            yield from _conflicts(Rule.KERNEL_WAIT, issued, self._kernels)
            self._transfers.append(issued)


def _conflicts(rule: Rule, issued: Issued, unfinished: deque[Issued]) -> Iterator[Problem]:
    for earlier in unfinished:
        for ours, theirs in product(issued.accesses, earlier.accesses):
            if ours.conflicts(theirs):
                yield (
                    rule,
                    f"its {ours.role} overlaps the {theirs.role} of the unfinished operation at {earlier.offset:#06x}",
                )
                break


def _check_blockdep(config: NpuConfig, earlier: Issued, issued: Issued) -> Iterator[Problem]:
    """Job n of a kernel can start while the last BLOCKDEP - n jobs of the previous one are unfinished."""
    producer, kernel = earlier.operation, issued.operation
    assert isinstance(producer, KernelOp)
    assert isinstance(kernel, KernelOp)
    if not kernel.blockdep:
        return
    problem = f"BLOCKDEP is {kernel.blockdep}, but"
    if producer.output.table and destroys_tables(config, kernel):
        yield Rule.BLOCKDEP, f"{problem} it works in the table that the operation at {earlier.offset:#06x} still uses"
    output = earlier.accesses[0]
    sources = [access for access in issued.accesses if not access.is_write and access.conflicts(output)]
    if not sources:
        return
    count = producer.ofm.shape.tiled(producer.block).volume
    last = [output.part(_block(producer, count - 1 - back)) for back in range(min(kernel.blockdep, count))]
    for source in sources:
        shape = source.place.shape if isinstance(source.place, FeatureMap) else kernel.ifm.shape
        for job, box in enumerate(islice(_job_inputs(config, kernel, shape), kernel.blockdep)):
            if all(box) and any(map(source.part(box).overlaps, last[: kernel.blockdep - job])):
                yield (
                    Rule.BLOCKDEP,
                    f"{problem} job {job} reads what the operation at {earlier.offset:#06x} may not have written",
                )
                return


def _block(kernel: KernelOp, index: int) -> Box:
    """Blocks advance by depth, then width, then height."""
    counts = kernel.ofm.shape.tiled(kernel.block)
    position = index // counts.depth // counts.width, index // counts.depth % counts.width, index % counts.depth
    rows, columns, channels = (
        range(size)[at * step : (at + 1) * step]
        for at, step, size in zip(position, kernel.block, kernel.ofm.shape, strict=True)
    )
    return rows, columns, channels


def _job_inputs(config: NpuConfig, kernel: KernelOp, shape: Shape) -> Iterator[Box]:
    """What each job reads of an input of this shape. A block that sums channels takes a job per input block."""
    window, depth = kernel.window, input_block(config, kernel).depth

    def seen(axis: NpuAxis, outputs: range, size: int, longest: int) -> range:
        if kernel.kind.is_elementwise:
            return outputs if size > 1 else range(1)
        # The far end of a very long window is many sub-kernels away, and Vela does not wait for it either.
        reach = (len(outputs) - 1) * axis.stride + min(axis.size, longest)
        first = outputs.start * axis.stride - axis.pad_before
        return range(max(first, 0) // window.zoom, min(size, (first + reach - 1) // window.zoom + 1))

    for index in range(kernel.ofm.shape.tiled(kernel.block).volume):
        rows, columns, channels = _block(kernel, index)
        rows = seen(window.y, rows, shape.height, MAX_BLOCK.height)
        columns = seen(window.x, columns, shape.width, MAX_BLOCK.width)
        if kernel.kind.sums_channels:
            yield from (
                (rows, columns, range(shape.depth)[first : first + depth]) for first in range(0, shape.depth, depth)
            )
        else:
            yield rows, columns, channels if shape.depth > 1 else range(1)
