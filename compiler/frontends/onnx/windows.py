"""ONNX's convolutions and pools, over one or two axes. Each stands between transposes, which mostly cancel."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from microkiln.compiler import ops
from microkiln.compiler.frontends.onnx.node import Converter, OnnxNode
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.ops.builder import Builder
from microkiln.compiler.ops.checks import require
from microkiln.compiler.ops.reductions import ReduceMax, Reduction
from microkiln.compiler.ops.window import Axis, Padding, Pair


def as_image(builder: Builder, data: Tensor) -> Tensor:
    """From NCHW or NCL to NHWC. A sequence becomes one row."""
    require(
        len(data.shape) in (3, 4), f"its input {list(data.shape)} has {len(data.shape) - 2} spatial axes, not 1 or 2"
    )
    moved = builder.move_axis(data, 1, -1)
    return builder.reshape(moved, (data.shape[0], *_pair(data.shape[2:]), data.shape[1]))


def from_image(builder: Builder, image: Tensor, rank: int) -> Tensor:
    return builder.move_axis(builder.reshape(image, (image.shape[0], *image.shape[5 - rank :])), -1, 1)


def _pair(values: Sequence[int], default: int = 1) -> Pair:
    *_, rows, columns = default, default, *values
    return rows, columns


def _listed(call: OnnxNode, attribute: str, per_axis: int = 1) -> list[int]:
    values, count = call.get(attribute, []), per_axis * (len(call.input(0).shape) - 2)
    require(len(values) in (0, count), f"its attribute {attribute} has {len(values)} values, not {count}")
    return list(values)


def _listed_padding(call: OnnxNode) -> list[Pair]:
    pads = _listed(call, "pads", 2)
    return list(zip(_pair(pads[: len(pads) // 2], 0), _pair(pads[len(pads) // 2 :], 0), strict=True))


def _padding_mode(call: OnnxNode) -> str:
    return str(call.choice("auto_pad", "NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"))


def _filters(call: OnnxNode) -> Tensor:
    weights, taps = call.input(1), _listed(call, "kernel_shape")
    require(taps in ([], list(weights.shape[2:])), f"its kernel_shape {taps} is not that of {list(weights.shape)}")
    return as_image(call, weights)


def _axes(call: OnnxNode, image: Tensor, taps: Sequence[int]) -> list[Axis]:
    strides, dilations = _pair(_listed(call, "strides")), _pair(_listed(call, "dilations"))
    mode, margins = _padding_mode(call), _listed_padding(call)
    require(min(strides) > 0, f"its stride {list(strides)} is not positive")
    axes = list(map(Axis, image.shape[1:3], taps, strides, dilations))
    margins = [(0, 0)] * 2 if mode == "VALID" else margins
    if mode.startswith("SAME"):
        margins = [axis.same_padding() if mode == "SAME_UPPER" else axis.same_padding()[::-1] for axis in axes]
    return [replace(axis, before=before, after=after) for axis, (before, after) in zip(axes, margins, strict=True)]


def _padding(rows: Axis, columns: Axis) -> Padding:
    return rows.before, rows.after, columns.before, columns.after


def _bias(call: OnnxNode, channels: int) -> Tensor:
    return call.optional(2) or call.filled([channels])


def convolution(call: OnnxNode) -> Tensor:
    image, weights = as_image(call, call.input(0)), _filters(call)
    (channels, *taps, depth), groups = weights.shape, call.get("group", 1)
    require(depth * groups == image.shape[3], f"its {groups} groups of {depth} do not fit {image.shape[3]} channels")
    rows, columns = _axes(call, image, taps)
    kind = ops.DepthwiseConv2D if depth == 1 < groups else ops.Conv2D
    weights = call.transpose(weights, (3, 1, 2, 0)) if kind is ops.DepthwiseConv2D else weights
    op = kind("none", (rows.stride, columns.stride), (rows.dilation, columns.dilation), _padding(rows, columns))
    return from_image(call, call.apply(op, image, weights, _bias(call, channels)), len(call.input(0).shape))


def _transposed_convolution(call: OnnxNode) -> Tensor:
    image, weights = as_image(call, call.input(0)), _dense_filters(call)
    strides, extras = _pair(_listed(call, "strides")), _pair(_listed(call, "output_padding"), 0)
    mode, wanted = _padding_mode(call), call.get("output_shape", [])
    padding, taken = list[int](), [range(image.shape[0])]
    for axis, (before, after) in enumerate(_listed_padding(call)):
        size, taps = image.shape[axis + 1], weights.shape[axis + 1]
        whole = (size - 1) * strides[axis] + taps + extras[axis]
        if wanted or mode.startswith("SAME"):
            excess = whole - (_pair(wanted)[axis] if wanted else size * strides[axis])
            before = max(excess, 0) // 2 if mode == "SAME_UPPER" else -(-max(excess, 0) // 2)
            after = (excess if wanted else max(excess, 0)) - before
        # What is cropped beyond the padding of our operator is left to a slice.
        low, high = taps - 1 - before, taps - 1 + extras[axis] - after
        padding += max(low, 0), max(high, 0)
        taken.append(range(max(-low, 0), max(-low, 0) + whole - before - after))
    op = ops.TransposeConv2D("none", strides, (padding[0], padding[1], padding[2], padding[3]))
    result = call.apply(op, image, weights, _bias(call, weights.shape[0]))
    return from_image(call, call.slice(result, [*taken, range(weights.shape[0])]), len(call.input(0).shape))


def _dense_filters(call: OnnxNode) -> Tensor:
    """A ConvTranspose's filters, with zeros for other groups' channels and between dilated taps."""
    weights, groups = call.transpose(_filters(call), (3, 1, 2, 0)), call.get("group", 1)
    if (dilation := _pair(_listed(call, "dilations"))) != (1, 1):
        (channels, rows, columns, depth), (down, across) = weights.shape, dilation
        spread = ops.Pad((0,) * 6, (0, 0, down - 1, 0, across - 1, 0), 0)
        weights = call.apply(spread, call.reshape(weights, (channels, rows, 1, columns, 1, depth)))
        weights = call.reshape(weights, (channels, rows * down, columns * across, depth))
        weights = call.slice(
            weights, list(map(range, (channels, (rows - 1) * down + 1, (columns - 1) * across + 1, depth)))
        )
    if groups == 1:
        return weights
    depth, own = weights.shape[3], weights.shape[3] // groups
    blocks = [
        call.apply(ops.Pad((0, 0, 0, at), (0, 0, 0, depth - own - at), 0), call.take(weights, 3, range(at, at + own)))
        for at in range(0, depth, own)
    ]
    return call.join(blocks, 0)


def _pool(kind: type[ops.MaxPool2D | ops.AveragePool2D], call: OnnxNode) -> Tensor:
    image, size = as_image(call, call.input(0)), _pair(_listed(call, "kernel_shape"))
    require(call.get("kernel_shape", []), "its kernel_shape is missing")
    rows, columns = _axes(call, image, size)
    require(rows.dilation == columns.dilation == 1, "it is dilated")
    extras = [_ceiling(axis) if call.get("ceil_mode") else 0 for axis in (rows, columns)]
    if kind is ops.AveragePool2D and call.get("count_include_pad") and any(_padding(rows, columns)):
        image = call.apply(ops.Pad((0, rows.before, columns.before, 0), (0, rows.after, columns.after, 0), 0), image)
        rows, columns = (replace(axis, before=0, after=0) for axis in (rows, columns))
    padding = rows.before, rows.after + extras[0], columns.before, columns.after + extras[1]
    return from_image(
        call, call.apply(kind(size, (rows.stride, columns.stride), padding), image), len(call.input(0).shape)
    )


def _ceiling(axis: Axis) -> int:
    """The padding that `ceil_mode` adds for a last, partial window. It adds none if that would start in the padding."""
    extra = -(axis.before + axis.size + axis.after - axis.taps) % axis.stride
    return extra if axis.position(axis.outputs, 0) < axis.size else 0


def _global_pool(kind: type[Reduction], call: OnnxNode) -> Tensor:
    data = call.move_axis(call.input(0), 1, -1)
    return call.move_axis(call.apply(kind(tuple(range(1, len(data.shape) - 1)), keep_dims=True), data), -1, 1)


average_pool, global_average_pool = partial(_pool, ops.AveragePool2D), partial(_global_pool, ops.Mean)

CONVERTERS: dict[str, Converter] = {
    "AveragePool": average_pool,
    "Conv": convolution,
    "ConvTranspose": _transposed_convolution,
    "GlobalAveragePool": global_average_pool,
    "GlobalMaxPool": partial(_global_pool, ReduceMax),
    "MaxPool": partial(_pool, ops.MaxPool2D),
}
