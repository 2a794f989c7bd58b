"""Pools and resizing, and the windows that they share with convolutions."""

import numpy as np

from microkiln.boards.ethos_u.fields import Rounding, Upscale
from microkiln.boards.ethos_u.geometry import Shape
from microkiln.boards.ethos_u.operations import Kind, NpuAxis, NpuOutput, NpuWindow, Scale
from microkiln.compiler.backends.ethos_u.lowering.builder import TaskBuilder, constant, limits, scaling, scratch
from microkiln.compiler.backends.ethos_u.lowering.filters import MAX_AREA, MAX_HEIGHT, filters_of
from microkiln.compiler.backends.ethos_u.tasks import Task
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ops import AveragePool2D, MaxPool2D, ResizeNearestNeighbor
from microkiln.compiler.ops.checks import require
from microkiln.compiler.ops.pooling import Pool
from microkiln.compiler.ops.quantized import activation_range, largest_magnitude, rounds_once
from microkiln.compiler.ops.window import Axis as SourceAxis
from microkiln.compiler.ops.window import Window as SourceWindow

_MAX_STRIDE = 3
_MAX_PADDING = 127
_MAX_POOL_HEIGHT, _MAX_POOL_AREA = 256, 1 << 16
_MAX_PADDED_AVERAGE = 8


def npu_window(source: SourceWindow, upscale: Upscale = Upscale.NONE) -> NpuWindow:
    """A dilation above 2 becomes 1, for weights with zeros between them."""
    require(source.batches == 1, f"it has a batch of {source.batches}, not 1")

    def convert(axis: SourceAxis) -> NpuAxis:
        stride = axis.stride if axis.outputs > 1 else 1
        require(stride <= _MAX_STRIDE, f"its stride {stride} is above {_MAX_STRIDE}")
        size = axis.size + (upscale is Upscale.ZEROS)  # a zero follows the last pixel too
        after = max(0, axis.position(axis.outputs - 1, axis.taps - 1) + 1 - size)
        most = min(axis.extent - 1, _MAX_PADDING)
        require(max(axis.before, after) <= most, f"its padding {max(axis.before, after)} is above {most}")
        return NpuAxis(axis.extent, stride, 2 if axis.dilation == 2 and axis.taps > 1 else 1, axis.before, after)

    return NpuWindow(convert(source.rows), convert(source.columns), upscale)


def require_size(window: NpuWindow, height: int, area: int) -> None:
    rows, columns = window.y.size, window.x.size
    require(
        rows <= height and rows * columns <= area,
        f"its {rows}x{columns} window is above {height} rows or {area:,} positions",
    )


def pool(builder: TaskBuilder, node: Node) -> None:
    op = node.op
    assert isinstance(op, Pool)
    window = npu_window(op.window(node.inputs))
    require_size(window, _MAX_POOL_HEIGHT, _MAX_POOL_AREA)
    if rounds_once(op):
        _scaled_average(builder, node, window)
        return
    ifm, ofm = (builder.view(tensor, centred=False) for tensor in (node.inputs[0], node.output))
    clamp = activation_range(op.activation, node.output)
    if isinstance(op, MaxPool2D):
        builder.add(Task(Kind.MAX_POOL, ifm, ofm, NpuOutput(clamp=clamp), window))
        return
    require(
        not window.is_padded or max(op.size) <= _MAX_PADDED_AVERAGE,
        f"its padded {op.size[0]}x{op.size[1]} window is above {_MAX_PADDED_AVERAGE}x{_MAX_PADDED_AVERAGE}",
    )
    # A multiplier just above 1 / count takes ties away from zero, and moves nothing else across a boundary.
    count = window.taps
    shift = 31 + (count - 1).bit_length()
    require(count**2 << 8 * ifm.buffer.element_bytes < 1 << shift - 1, f"its average of {count:,} values is not exact")
    scale = Scale((1 << shift) // count + 1, shift)
    builder.add(Task(Kind.AVERAGE_POOL, ifm, ofm, NpuOutput(Rounding.NATURAL, scale, clamp), window))


def _scaled_average(builder: TaskBuilder, node: Node, window: NpuWindow) -> None:
    """A padded pool cannot scale. So weights of 1 make the sums, and a map of gains evens out their counts."""
    op, (data,) = node.op, node.inputs
    assert isinstance(op, AveragePool2D)
    require_size(window, MAX_HEIGHT, MAX_AREA)
    counts, ifm, ofm = np.outer(*op.counts(data)), builder.view(data), builder.view(node.output)
    gains, depth = op.common_count(data) // counts, ifm.shape.depth
    require(max(counts.max() * largest_magnitude(data), gains.max()) < 2**15, "its sums or gains need over 16 bits")
    ones = filters_of(np.ones((depth, *op.size, 1), np.int16), np.zeros(depth), [Scale()] * depth)
    kind, stage = Kind.DEPTHWISE if depth > 1 else Kind.CONV, NpuOutput(clamp=limits("int16"))
    sums = builder.add(Task(kind, ifm, scratch(ofm.shape, "int16"), stage, window, filters=ones))
    factors = constant(gains.astype("<i2"), ofm.shape._replace(depth=1))
    builder.add(Task(Kind.MUL, sums, ofm, scaling(op.output_stage(node), 0), ifm2=factors))


def resize(builder: TaskBuilder, node: Node) -> None:
    op, (batches, height, width, depth) = node.op, node.inputs[0].shape
    assert isinstance(op, ResizeNearestNeighbor)
    require(batches == 1, f"it has a batch of {batches}, not 1")
    factor = op.size[0] // height
    require(
        factor in (2, 4, 8) and op.size == (factor * height, factor * width),
        f"{height}x{width} to {op.size[0]}x{op.size[1]} is not 2, 4 or 8 times on both axes",
    )
    require(
        all(np.array_equal(sources, np.arange(len(sources)) // factor) for sources in op.sources(node)),
        f"its alignment does not repeat each pixel {factor} times",
    )
    source, result = (builder.view(tensor, centred=False) for tensor in (node.inputs[0], node.output))
    stage = NpuOutput(scale=Scale(), clamp=limits(result.buffer.dtype))
    while source is not result:
        shape = Shape(2 * source.shape.height, 2 * source.shape.width, depth)
        target = result if shape == result.shape else scratch(shape, result.buffer.dtype)
        source = builder.add(Task(Kind.AVERAGE_POOL, source, target, stage, NpuWindow(upscale=Upscale.REPEAT)))
