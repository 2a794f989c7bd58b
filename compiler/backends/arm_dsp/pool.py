"""Pools, on four channels per word."""

from dataclasses import dataclass

from microkiln.compiler.backends.arm_dsp import requantize
from microkiln.compiler.backends.arm_dsp.requantize import DspRequantization
from microkiln.compiler.backends.portable.averaging import Averaging
from microkiln.compiler.backends.shared.arm.reach import MAX_OFFSET
from microkiln.compiler.backends.shared.checks import too_few_channels, too_many_averaged
from microkiln.compiler.backends.shared.loops import even_share
from microkiln.compiler.backends.shared.words import WORD
from microkiln.compiler.interface.kernel import Function, Kernel, RowWalk
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ops import AveragePool2D
from microkiln.compiler.ops.pooling import Pool
from microkiln.compiler.ops.quantized import activation_range
from microkiln.compiler.ops.window import Window
from microkiln.templates import Template

_MAX_AVERAGED = 256  # a 16-bit accumulator holds the sum of this many values
_SUMMED_WORDS, _COMPARED_WORDS = 2, 3  # as many as there are registers for


@dataclass(frozen=True)
class _Reduce(Template):
    path = "kernels/arm_dsp/pool.S.j2"
    average: bool
    depth: int
    words: int
    low: int
    high: int
    averaging: Averaging | None
    requantization: DspRequantization | None


@dataclass(frozen=True)
class _Pool(Template):
    path = "kernels/arm_dsp/pool.c.j2"
    window: Window
    average: bool
    reduce: Function


@dataclass(frozen=True)
class _ReduceRow(Template):
    path = "kernels/arm_dsp/pool_small.S.j2"
    window: Window
    average: bool
    low: int
    high: int


@dataclass(frozen=True)
class _SmallPool(_Pool):
    path = "kernels/arm_dsp/pool_small.c.j2"


def check(node: Node) -> bool | str:
    return too_few_channels(node.output.shape[-1], WORD) or too_many_averaged(node, _MAX_AVERAGED) or True


def lower(region: Region) -> Kernel:
    node = region.root
    assert isinstance(node.op, Pool)
    window, average = node.op.window(node.inputs), isinstance(node.op, AveragePool2D)
    bounds = activation_range(node.op.activation, node.output)
    averaging = Averaging.of(node)
    if _is_small(window) and not averaging:
        template: Template = _SmallPool(window, average, Function.of("reduce", _ReduceRow(window, average, *bounds)))
    else:
        words = min(window.depth // WORD, even_share(window.depth, _SUMMED_WORDS if average else _COMPARED_WORDS, WORD))
        requantization = requantize.up_to(averaging.stage, 255 * averaging.common_count) if averaging else None
        reduce = _Reduce(average, window.depth, words, *bounds, averaging, requantization)
        template = _Pool(window, average, Function.of("reduce", reduce))
    entry = Function.of(node.op.name.lower(), template)
    return Kernel(entry, (RowWalk.under(window),), window.output_rows, stack_bytes=WORD * window.rows.taps)


def _is_small(window: Window) -> bool:
    """Whether a whole window can be unrolled, with a register for each of its rows and columns."""
    rows, columns = window.rows, window.columns
    in_reach = window.depth % WORD == 0 and (columns.taps - 1) * window.depth <= MAX_OFFSET
    return in_reach and rows.taps <= 3 and columns.taps <= 4 and not (rows.is_padded or columns.is_padded)
