"""Pools, on a few channels at a time."""

from dataclasses import dataclass

from microkiln.compiler.backends.portable.averaging import Averaging
from microkiln.compiler.backends.scalar.requantize import ScalarRequantization
from microkiln.compiler.backends.shared.accumulators import Accumulators
from microkiln.compiler.backends.shared.loops import lanes_for, largest_divisor
from microkiln.compiler.backends.shared.words import WORD
from microkiln.compiler.interface.kernel import Function, Kernel, RowWalk
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ops import AveragePool2D
from microkiln.compiler.ops.pooling import Pool
from microkiln.compiler.ops.quantized import activation_range
from microkiln.compiler.ops.window import Window
from microkiln.templates import Template

_MAX_UNROLLED = 3  # the most rows or columns of a window that is unrolled


@dataclass(frozen=True)
class _Scaling:
    """The requantisation of an average that rounds once."""

    common_count: int
    start: int
    scale: tuple[int, ...]
    requantize: Function

    @classmethod
    def of(cls, averaging: Averaging) -> "_Scaling":
        count = averaging.common_count
        acc = Accumulators.between(-128 * count, 127 * count, averaging.stage, averaging.start)
        requantization = ScalarRequantization.of(acc)
        words = tuple((requantization.scales[0] % 2**32).tolist())
        return cls(count, int(requantization.starts[0]) % 2**32, words, requantization.in_c())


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
    scaling: _Scaling | None


def lower(region: Region) -> Kernel:
    node, op = region.root, region.root.op
    assert isinstance(op, Pool)
    window = op.window(node.inputs)
    is_small = all(axis.taps <= _MAX_UNROLLED and not axis.is_padded for axis in (window.rows, window.columns))
    shape = window, isinstance(op, AveragePool2D), *activation_range(op.activation, node.output)
    scaling = _Scaling.of(averaging) if (averaging := Averaging.of(node)) else None
    lanes = largest_divisor(window.depth, lanes_for(region))
    template = _SmallPool(*shape) if is_small and not scaling else _Pool(*shape, lanes, scaling)
    entry = Function.of(op.name.lower(), template)
    return Kernel(entry, (RowWalk.under(window),), window.output_rows, stack_bytes=WORD * window.rows.taps)
