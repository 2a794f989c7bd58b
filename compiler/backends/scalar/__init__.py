"""What the backends for cores without SIMD share. docs/scalar-kernels.md has the reasoning."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar

from microkiln.boards import Board
from microkiln.compiler.backends.base import Backend
from microkiln.compiler.backends.portable import tables
from microkiln.compiler.backends.scalar import binary, pool, weighted
from microkiln.compiler.backends.scalar.isa import Isa
from microkiln.compiler.backends.shared.checks import unsuited_types
from microkiln.compiler.interface.kernel import Kernel
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.patterns import Match, Pattern, is_op

_KERNELS = {
    "ADD": (binary.check, binary.lower),
    "AVERAGE_POOL_2D": (None, pool.lower),
    "CONV_2D": (weighted.check, weighted.lower),
    "DEPTHWISE_CONV_2D": (weighted.check, weighted.lower),
    "FULLY_CONNECTED": (weighted.check, weighted.lower),
    "MAX_POOL_2D": (None, pool.lower),
    "MUL": (binary.check, binary.lower),
    "SUB": (binary.check, binary.lower),
}


class ScalarBackend(Backend):
    isa: ClassVar[Isa]
    can_round_once = True
    is_cpu = True

    def patterns(self) -> Sequence[Pattern]:
        kernels = (
            Pattern(name.lower(), is_op(name), check=partial(_check_int8, check))
            for name, (check, _) in _KERNELS.items()
        )
        return [*kernels, tables.PATTERN]  # where a table can stand for arithmetic, it is faster

    def lower(self, region: Region, board: Board) -> Kernel:
        if tables.is_table(region):
            return tables.lower(region)
        _, lower = _KERNELS[region.root.op.name]
        return lower(region, self.isa)


def _check_int8(check: Callable[[Node], bool | str] | None, match: Match) -> bool | str:
    return unsuited_types(match.root) or check is None or check(match.root)
