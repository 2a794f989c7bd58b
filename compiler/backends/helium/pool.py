"""Pools and MEAN: up to four vectors of channels at a time, over a window of any size."""

from dataclasses import dataclass

from microkiln.compiler.backends.helium.addressing import VECTOR, covering
from microkiln.compiler.backends.portable.averaging import Averaging
from microkiln.compiler.backends.shared.checks import scattered_axes, too_few_channels, too_many_averaged
from microkiln.compiler.backends.shared.loops import channels_after, even_share
from microkiln.compiler.backends.shared.windows import inner_outputs
from microkiln.compiler.backends.shared.words import WORD
from microkiln.compiler.interface.kernel import Function, Kernel, RowWalk
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ops import AveragePool2D, Mean
from microkiln.compiler.ops.pooling import Pool
from microkiln.compiler.ops.quantized import OutputStage, activation_range
from microkiln.compiler.ops.window import Window
from microkiln.templates import Template

_ACCUMULATOR_LANES = 4
_VECTORS = 4
_MAX_AVERAGED = 2896  # up to this n, a Q31 factor rounds as a division does: 128 n / 2^31 < 1 / (2 n)


@dataclass(frozen=True)
class _Reduce(Template):
    path = "kernels/helium/reduce.S.j2"
    adds: bool  # whether it adds the values, or finds the largest
    depth: int
    step: int  # from one window to the next, in bytes
    bits: int  # the width of a lane
    positions: tuple[int, ...]  # the first channel of each of a tile's vectors
    tile: int  # how many channels are reduced together
    low: int
    high: int
    start: int  # an accumulator's first value
    stage: OutputStage | None  # only a MEAN has one, and a pool that rounds once
    has_gain: bool  # whether the accumulator is multiplied by the factor first, and gets its start only then


@dataclass(frozen=True)
class _Pool(Template):
    path = "kernels/helium/pool.c.j2"
    window: Window
    average: bool
    inner: range  # the output pixels of a row whose windows have all their columns
    reduce: Function
    averaging: Averaging | None


@dataclass(frozen=True)
class _Mean(Template):
    path = "kernels/helium/mean.c.j2"
    windows: int
    count: int
    reduce: Function


def check_pool(node: Node) -> bool | str:
    return too_many_averaged(node, _MAX_AVERAGED) or too_few_channels(node.output.shape[-1], _ACCUMULATOR_LANES) or True


def lower_pool(region: Region) -> Kernel:
    node = region.root
    assert isinstance(node.op, Pool)
    window, average = node.op.window(node.inputs), isinstance(node.op, AveragePool2D)
    columns, bounds = window.columns, activation_range(node.op.activation, node.output)
    averaging = Averaging.of(node)
    scaling = (averaging.start, averaging.stage) if averaging else (0, None)
    reduce = _reduce(average, window.depth, columns.stride * window.depth, bounds, *scaling, has_gain=bool(averaging))
    entry = Function.of(node.op.name.lower(), _Pool(window, average, inner_outputs(columns), reduce, averaging))
    return Kernel(entry, (RowWalk.under(window),), window.output_rows, stack_bytes=WORD * window.rows.taps)


def check_mean(node: Node) -> bool | str:
    return scattered_axes(node) or too_few_channels(channels_after(node), _ACCUMULATOR_LANES) or True


def lower_mean(region: Region) -> Kernel:
    node = region.root
    assert isinstance(node.op, Mean)
    data, stage = node.inputs[0], node.op.output_stage(node)
    count, depth = node.op.count(data), channels_after(node)
    reduce = _reduce(True, depth, count * depth, (stage.low, stage.high), -data.zero_point * count, stage)
    entry = Function.of("mean", _Mean(node.output.type.size // depth, count, reduce))
    return Kernel(entry, (RowWalk.whole(data),), 1)


def _reduce(
    adds: bool,
    depth: int,
    step: int,
    bounds: tuple[int, int],
    start: int,
    stage: OutputStage | None,
    *,
    has_gain: bool = False,
) -> Function:
    lanes = _ACCUMULATOR_LANES if adds else next(lanes for lanes in (16, 8, 4) if lanes <= depth)
    tile = min(depth, lanes * even_share(depth, _VECTORS, lanes))
    positions = tuple(covering(tile, lanes))
    template = _Reduce(adds, depth, step, 8 * VECTOR // lanes, positions, tile, *bounds, start, stage, has_gain)
    return Function.of("reduce", template)
