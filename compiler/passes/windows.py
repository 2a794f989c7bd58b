"""Folds what stands around a convolution or a pool into its window."""

import math
from collections.abc import Sequence
from dataclasses import replace

from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Shape
from microkiln.compiler.ops import MaxPool2D, Pad, Reshape, Slice
from microkiln.compiler.ops.convolution import Convolution
from microkiln.compiler.ops.rearrange import BatchToSpaceNd, SpaceToBatchNd
from microkiln.compiler.ops.window import Window
from microkiln.compiler.passes.activations import known_range
from microkiln.compiler.passes.rewrite import rewrite
from microkiln.compiler.passes.substitution import derived, if_valid, is_any, like
from microkiln.compiler.patterns import Expression, Match, is_op, wildcard

_MAX_PADDING, _MAX_STRIDE = 127, 3  # an accelerator's limits; beyond them it can often still take the PAD by itself


def _convolution_of(data: Expression) -> Expression:
    return is_any(Convolution, data, wildcard(), wildcard())


_PADDED = is_op("PAD").optional(is_op("RESHAPE"))
_BATCHED = is_op("SPACE_TO_BATCH_ND")(is_op("PAD") | wildcard()).optional(is_op("RESHAPE"))
_SANDWICH = is_op("BATCH_TO_SPACE_ND")(_convolution_of(_BATCHED).optional(is_op("RESHAPE")))


@rewrite(_convolution_of(_PADDED) | is_op("MAX_POOL_2D")(_PADDED), opt_level=1)
def fold_pads(match: Match) -> list[Node] | None:
    """A border of zeros becomes a convolution's own padding, and one that is never the largest a maximum's."""
    pad, *views, node = match.nodes
    assert isinstance(pad.op, Pad) and isinstance(node.op, Convolution | MaxPool2D)
    (data,), seen = pad.inputs, node.inputs[0]
    before, after = (_spread(amounts, pad.output.shape, seen.shape) for amounts in (pad.op.before, pad.op.after))
    if not (before and after and _keep_scales([pad, *views])) or any((*before[::3], *after[::3])):
        return None
    is_neutral = pad.op.value <= known_range(data, match.graph)[0] if isinstance(node.op, MaxPool2D) else _is_zero(pad)
    if not is_neutral:
        return None
    top, bottom, left, right = node.op.padding
    op = replace(node.op, padding=(top + before[1], bottom + after[1], left + before[2], right + after[2]))
    shape = tuple(size - low - high for size, low, high in zip(seen.shape, before, after, strict=True))
    views = [Node(Reshape(shape), (data,), (like(data, shape),))] if views else []
    folded = replace(node, op=op, inputs=(views[0].output if views else data, *node.inputs[1:]))
    nodes = if_valid(match, [*views, folded])
    return nodes if nodes and _is_usual(op.window(folded.inputs)) else None


def _is_zero(pad: Node) -> bool:
    assert isinstance(pad.op, Pad)
    return pad.op.value == (0 if pad.output.type.dtype == "float32" else pad.output.zero_point)


def _keep_scales(nodes: Sequence[Node]) -> bool:
    return all(node.inputs[0].type.quantization == node.output.type.quantization for node in nodes)


def _spread(amounts: Shape, shape: Shape, target: Shape) -> Shape | None:
    """Amounts for the axes of `shape`, as those of a shape that differs only in axes of size 1."""
    if [size for size in shape if size > 1] != [size for size in target if size > 1]:
        return None
    remaining = (amount for amount, size in zip(amounts, shape, strict=True) if size > 1)
    return tuple(next(remaining) if size > 1 else 0 for size in target)


def _is_usual(window: Window) -> bool:
    columns = window.columns
    if columns.stride > _MAX_STRIDE and columns.size % columns.stride:
        return False
    return all(max(axis.before, axis.after) <= min(axis.extent - 1, _MAX_PADDING) for axis in (window.rows, columns))


@rewrite(_SANDWICH.optional(is_op("SLICE")), opt_level=1)
def batches_to_dilation(match: Match) -> list[Node] | None:
    """SPACE_TO_BATCH_ND, a convolution and BATCH_TO_SPACE_ND are one dilated convolution."""
    found = {type(node.op): node for node in match.nodes}
    split, join, pad, crop = found[SpaceToBatchNd], found[BatchToSpaceNd], found.get(Pad), found.get(Slice)
    node = next(each for each in match.nodes if isinstance(each.op, Convolution))
    assert isinstance(split.op, SpaceToBatchNd) and isinstance(join.op, BatchToSpaceNd)
    assert isinstance(node.op, Convolution)
    users = match.graph.consumers.get(join.output, ())
    if not crop and len(users) == 1 and isinstance(users[0].op, Slice) and join.output not in match.graph.results:
        return None  # it is matched again, with its cropping
    axes = _spatial_axes(split.output.shape, node.inputs[0].shape, len(split.op.block))
    if (
        not axes
        or axes != _spatial_axes(join.inputs[0].shape, node.output.shape, len(axes), axes)
        or (split.op.block, node.op.stride) != (join.op.block, (1, 1))
        or not _keep_scales([each for each in match.nodes if each is not node])
    ):
        return None
    down, across = (dict(zip(axes, split.op.block, strict=True)).get(axis, 1) for axis in (1, 2))
    (top, bottom, left, right), (rows, columns) = node.op.padding, node.op.dilation
    padding = top * down, bottom * down, left * across, right * across
    op = replace(node.op, dilation=(rows * down, columns * across), padding=padding)
    if pad and crop and (smaller := _less_padding(pad, crop)):
        pad, crop = smaller, None
    data, output = pad.output if pad else split.inputs[0], join.output if crop else match.root.output
    nodes = _on_images(Node(op, (data, *node.inputs[1:]), (output,)), axes)
    return if_valid(match, [each for each in (pad, *nodes, crop) if each])


def _on_images(convolution: Node, axes: Shape) -> list[Node]:
    """The convolution, with reshapes to and from an image if the blocks lay along one axis."""
    (data, *others), output = convolution.inputs, convolution.output
    if len(data.shape) == len(output.shape) == 4 and len(axes) == 2:
        return [convolution]
    first, last = (like(each, _as_image(each.shape, axes[0])) for each in (data, output))
    return [
        Node(Reshape(first.shape), (data,), (first,)),
        Node(convolution.op, (first, *others), (last,)),
        Node(Reshape(output.shape), (last,), (output,)),
    ]


def _as_image(shape: Shape, axis: int) -> Shape:
    """The shape as an image's, where the one axis with blocks is the rows or the columns."""
    others = math.prod(shape[2:-1])
    return (shape[0], shape[1], others, shape[-1]) if axis == 1 else (shape[0], others, shape[1], shape[-1])


def _spatial_axes(shape: Shape, image: Shape, count: int, choices: Shape = (1, 2)) -> Shape:
    """Which of the image's axes are the `count` that have blocks."""
    if count == 2:
        return (1, 2) if shape == image else ()
    is_plain = count == 1 and len(shape) > 2
    return tuple(
        axis for axis in choices if is_plain and _as_image(shape, axis) == image and (axis == 1 or image[1] == 1)
    )[:1]


def _less_padding(pad: Node, crop: Node) -> Node | None:
    """The pad without what only serves outputs that are cropped."""
    assert isinstance(pad.op, Pad) and isinstance(crop.op, Slice)
    whole, (data,) = crop.inputs[0].shape, pad.inputs
    is_spatial = (crop.op.size[0], crop.op.size[-1]) == (whole[0], whole[-1]) and len(data.shape) == len(whole) <= 4
    if not (is_spatial and set(crop.op.stride) == {1} and _is_zero(pad)):
        return None
    before = tuple(amount - cut for amount, cut in zip(pad.op.before, crop.op.begin, strict=True))
    after = tuple(n - (a - b - c) for n, a, b, c in zip(pad.op.after, whole, crop.op.begin, crop.op.size, strict=True))
    if min(before + after) < 0:
        return None
    op = replace(pad.op, before=before, after=after)
    return Node(op, (data,), (derived(data, op.output_shapes([data])[0], "padded"),))
