"""The Helium backend (Cortex-M55, M85): C that walks the rows, and vector assembly for the hot loops."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from microkiln.boards import Board
from microkiln.compiler.backends.base import Backend
from microkiln.compiler.backends.helium import arithmetic, convolution, depthwise, pool, recurrent, softmax
from microkiln.compiler.backends.helium.requantize import unfitted_fractions
from microkiln.compiler.backends.portable import tables
from microkiln.compiler.backends.portable.recurrent import LOWERINGS
from microkiln.compiler.backends.shared.checks import unsuited_types
from microkiln.compiler.interface.kernel import Kernel
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ops.convolution import Weighted
from microkiln.compiler.patterns import Match, Pattern, is_op


class _Method(NamedTuple):
    check: Callable[[Node], bool | str]
    lower: Callable[[Region], Kernel]


_ARITHMETIC = dict.fromkeys(("ADD", "MUL", "SUB"), _Method(arithmetic.check, arithmetic.lower))
_CONVOLUTIONS = dict.fromkeys(("CONV_2D", "FULLY_CONNECTED"), _Method(convolution.check, convolution.lower))
_METHODS = {  # by the output's type, then by operator
    "int8": {
        **_ARITHMETIC,
        **_CONVOLUTIONS,
        **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D"), _Method(pool.check_pool, pool.lower_pool)),
        "DEPTHWISE_CONV_2D": _Method(depthwise.check, depthwise.lower),
        "MEAN": _Method(pool.check_mean, pool.lower_mean),
        "SOFTMAX": _Method(softmax.check, softmax.lower),
    },
    "int16": _ARITHMETIC | _CONVOLUTIONS,
    "float32": _CONVOLUTIONS,
}


class Helium(Backend):
    name = "helium"
    can_round_once = True
    is_cpu = True

    def supports(self, board: Board) -> bool:
        return "mve" in board.core.features

    def patterns(self) -> Sequence[Pattern]:
        checked = [Pattern(name.lower(), is_op(name), check=_check) for name in _METHODS["int8"]]
        unchecked = [Pattern(name.lower(), is_op(name)) for name in LOWERINGS]
        return [*checked, *unchecked, replace(tables.PATTERN, check=_would_be_split)]

    def lower(self, region: Region, board: Board) -> Kernel:
        node = region.root
        if tables.is_table(region):
            return tables.lower(region)
        if node.op.name in LOWERINGS:
            return recurrent.lower(region)
        return _METHODS[node.output.type.dtype][node.op.name].lower(region)


def _would_be_split(match: Match) -> bool | str:
    """One table beats a chain of operators, even where some of them have vector kernels."""
    has_arithmetic = any(node.op.name in _ARITHMETIC for node in match.nodes)
    return (has_arithmetic and len(match.nodes) > 1) or "it is not a chain with arithmetic in it"


def _check(match: Match) -> bool | str:
    node = match.root
    dtype = node.output.type.dtype
    if not (method := _METHODS.get(dtype, {}).get(node.op.name)):
        return f"it is {dtype}, not int8"
    if dtype == "float32":
        is_constant = all(tensor.is_constant for tensor in node.inputs[1:])
        return method.check(node) if is_constant else "its weights and bias are not constant"
    reason = unsuited_types(node, dtype) or (isinstance(node.op, Weighted) and unfitted_fractions(node))
    return reason or method.check(node)
