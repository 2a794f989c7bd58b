"""Pools, on a few channels at a time."""

from dataclasses import dataclass

from microkiln.compiler.backends.scalar.isa import Isa
from microkiln.compiler.backends.shared.loops import lanes_for, largest_divisor
from microkiln.compiler.backends.shared.words import WORD
from microkiln.compiler.kernel import Function, Kernel, RowWalk
from microkiln.compiler.ops import AveragePool2D
from microkiln.compiler.ops.pooling import Pool
from microkiln.compiler.ops.quantized import activation_range
from microkiln.compiler.ops.window import Window
from microkiln.compiler.region import Region
from microkiln.templates import Template

_MAX_UNROLLED = 3  # rows or columns of a window


@dataclass(frozen=True)
class _SmallPool(Template):
    path = "kernels/scalar/pool_small.c.j2"
    window: Window
    average: bool
    low: int
    high: int


@dataclass(frozen=True)
class _Pool(_SmallPool):
    path = "kernels/scalar/pool.c.j2"
    lanes: int


def lower(region: Region, isa: Isa) -> Kernel:
    node, op = region.root, region.root.op
    assert isinstance(op, Pool)
    window = op.window(node.inputs)
    is_small = all(axis.taps <= _MAX_UNROLLED and not axis.is_padded for axis in (window.rows, window.columns))
    shape = window, isinstance(op, AveragePool2D), *activation_range(op.activation, node.output)
    template = _SmallPool(*shape) if is_small else _Pool(*shape, largest_divisor(window.depth, lanes_for(region)))
    entry = Function.of(op.name.lower(), template)
    return Kernel(entry, (RowWalk.under(window),), window.output_rows, stack_bytes=WORD * window.rows.taps)
