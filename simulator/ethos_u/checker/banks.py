"""Rules on the SHRAM: blocks, their buffers, and tables."""

from collections.abc import Iterator

import numpy as np

from microkiln.boards.ethos_u import shram
from microkiln.boards.ethos_u.configs import NpuConfig
from microkiln.boards.ethos_u.operations import SHRAM, DmaOp, KernelOp
from microkiln.simulator.ethos_u.checker.findings import Problem, Rule


def check_block(config: NpuConfig, kernel: KernelOp) -> Iterator[Problem]:
    if not shram.is_valid_block(config, kernel.block):
        yield (
            Rule.BLOCK_SHAPE,
            f"block {kernel.block} must be a multiple of {config.micro_block} within {shram.MAX_BLOCK}",
        )
        return

    # Each area ends where the next begins.
    layout, needed = kernel.layout, shram.input_banks(config, kernel)
    areas = [("input", shram.OUTPUT_BANKS, needed)]
    if layout.input2_start is not None:
        areas.append(("second input", layout.input2_start, needed))
    areas.append(("free", layout.input_end, 0))
    if not kernel.kind.is_elementwise:
        areas.append(("accumulator", layout.accumulator_start, shram.accumulator_banks(config, kernel)))
    top = shram.usable_banks(config, kernel)
    edges = [start for _, start, _ in areas] + [top]
    if edges != sorted(edges):
        yield (
            Rule.SHRAM_OVERLAP,
            f"its SHRAM areas must rise from bank {shram.OUTPUT_BANKS} to {top}, and their edges are {edges}",
        )
        return
    for (name, start, banks), end in zip(areas, edges[1:], strict=True):
        if end - start < banks:
            yield Rule.SHRAM_FIT, f"block {kernel.block} needs {banks} {name} banks and has {end - start}"


class Tables:
    """Follows each byte of SHRAM from the transfer that loads it to the operations that use it."""

    def __init__(self, config: NpuConfig) -> None:
        self._config = config
        self._loaded = np.zeros(config.banks * shram.BANK_BYTES, np.bool_)
        self._unused = self._loaded.copy()
        self._destroyed_at: int | None = None

    def check(self, offset: int, operation: KernelOp | DmaOp) -> Iterator[Problem]:
        if isinstance(operation, DmaOp):
            if operation.target.region == SHRAM:
                yield from self._load(operation.target.offset, operation.target.length)
        elif table := operation.output.table:
            place = slice(table.offset, table.offset + table.length)
            if not self._loaded[place].all():
                fate = (
                    "never loaded"
                    if self._destroyed_at is None
                    else f"overwritten by the operation at {self._destroyed_at:#06x}"
                )
                yield Rule.TABLE, f"its table was {fate}"
            self._unused[place] = False
        elif shram.destroys_tables(self._config, operation) and self._loaded.any():
            self._loaded[:] = self._unused[:] = False
            self._destroyed_at = offset

    def _load(self, start: int, length: int) -> Iterator[Problem]:
        if start < shram.table_address(self._config):
            yield Rule.SHRAM_OVERLAP, f"it writes SHRAM at {start:#x}, below the table banks"
        place = slice(start, start + length)
        if self._unused[place].any():
            yield Rule.TABLE, "it overwrites a table that nothing has used yet"
        self._loaded[place] = self._unused[place] = True
        self._destroyed_at = None
