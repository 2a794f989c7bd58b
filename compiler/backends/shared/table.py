"""The base of a CPU backend that is a table, with a row for each kernel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from microkiln.boards import Board
from microkiln.compiler.backends.base import Backend
from microkiln.compiler.interface.kernel import Kernel
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.patterns import Match, Pattern, is_op


@dataclass(frozen=True)
class KernelRow:
    """A kernel that computes any one of `operators`.

    `types` returns why a node's types do not suit the kernel, or None. Only then does `check` see the node, and it
    returns True or a reason. Without the two, the kernel takes every node.
    """

    operators: tuple[str, ...]
    lower: Callable[[Region], Kernel]
    types: Callable[[Node], str | None] = lambda node: None
    check: Callable[[Node], bool | str] = lambda node: True

    def takes(self, match: Match) -> bool | str:
        return self.types(match.root) or self.check(match.root)


@dataclass(frozen=True)
class FusedRow:
    """A kernel that computes all the operators in a match of `pattern`."""

    pattern: Pattern
    lower: Callable[[Region], Kernel]


class TableBackend(Backend):
    """Each operator has one row of `kernels`, and a pattern with its name in lower case. `fused` outranks those."""

    is_cpu = True
    kernels: ClassVar[Sequence[KernelRow]]
    fused: ClassVar[Sequence[FusedRow]] = ()

    def patterns(self) -> Sequence[Pattern]:
        single = (Pattern(name.lower(), is_op(name), check=row.takes) for row in self.kernels for name in row.operators)
        return [*single, *(row.pattern for row in self.fused)]

    def lower(self, region: Region, board: Board) -> Kernel:
        for fused in self.fused:
            if region.pattern.endswith(f".{fused.pattern.name}"):
                return fused.lower(region)
        (row,) = (row for row in self.kernels if region.root.op.name in row.operators)
        return row.lower(region)
