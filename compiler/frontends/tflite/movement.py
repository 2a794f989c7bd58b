"""Converters for the operators that only rearrange values."""

import math
from collections.abc import Callable

import numpy as np
import tflite

from microkiln.compiler import ops
from microkiln.compiler.frontends.operands import axis_of, completed
from microkiln.compiler.frontends.tflite import shapes, slices
from microkiln.compiler.frontends.tflite.entry import Converted, Entry, fused_activation
from microkiln.compiler.frontends.tflite.shapes import chain, known, shaped
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.limits import RANK
from microkiln.compiler.ir.tensor import Shape, Tensor
from microkiln.compiler.ops.checks import require, require_quantized
from microkiln.compiler.ops.fixed_point import round_array
from microkiln.compiler.ops.indexing import Gather
from microkiln.compiler.ops.quantized import QUANTIZED
from microkiln.compiler.ops.rearrange import BatchToSpaceNd, SpaceToBatchNd
from microkiln.compiler.ops.resize import MirrorPad


def _reshape(entry: Entry) -> Converted:
    """Any of the three places that give the shape may be absent or stale, so the first that fits is taken."""
    data, target, options = entry.input(0), entry.optional(1), entry.options(tflite.ReshapeOptions)
    listed = [list(entry.outputs[0].shape)]
    if options and 0 < options.NewShapeLength() <= RANK.most:
        listed.insert(bool(listed[0]), entry.file.numbers(options, "NewShape"))
    if target and target.is_constant and target.type.size and target.type.dtype in ("int32", "int64"):
        listed.insert(0, entry.integers(1, "shape"))
    choices = [completed(shape, data.type.size) for shape in listed]
    return ops.Reshape(next((each for each in choices if math.prod(each) == data.type.size), choices[0])), (data,)


def _squeeze(entry: Entry) -> Converted:
    data, options = entry.input(0), entry.options(tflite.SqueezeOptions)
    listed = entry.file.numbers(options, "SqueezeDims") if options else []
    axes = {axis_of(axis, len(data.shape)) for axis in listed} or {a for a, n in enumerate(data.shape) if n == 1}
    return ops.Reshape(tuple(size for axis, size in enumerate(data.shape) if axis not in axes)), (data,)


def _expand_dims(entry: Entry) -> Converted:
    data = entry.input(0)
    axis = axis_of(entry.integers(1, "axis", 1)[0], len(data.shape) + 1)
    return ops.Reshape((*data.shape[:axis], 1, *data.shape[axis:])), (data,)


def _margins(entry: Entry, index: int, count: int) -> tuple[Shape, Shape]:
    amounts = entry.integers(index, "padding", 2 * count)
    return tuple(amounts[::2]), tuple(amounts[1::2])


def _zero(tensor: Tensor) -> int:
    return tensor.zero_point if tensor.type.quantization and tensor.type.dtype in QUANTIZED else 0


def _pad(entry: Entry) -> Converted:
    data, filler, output = entry.input(0), entry.optional(2), entry.outputs[0]
    value = _zero(output)
    if filler:
        require(
            filler.is_constant and (filler.type.dtype, filler.type.size) == (data.type.dtype, 1),
            f"its padding value is not one constant {data.type.dtype}",
        )
        require(
            filler.type.quantization == output.type.quantization,
            "its padding value and output differ in scale or zero point",
        )
        value = filler.values.item() + 0  # which makes a bool a number
    return ops.Pad(*_margins(entry, 1, len(data.shape)), value), (data,)


def _mirror_pad(entry: Entry) -> Converted:
    data, options = entry.input(0), entry.options(tflite.MirrorPadOptions)
    mode = options.Mode() if options else tflite.MirrorPadMode.REFLECT
    symmetric = mode == tflite.MirrorPadMode.SYMMETRIC
    require(symmetric or mode == tflite.MirrorPadMode.REFLECT, f"its mode {mode} is unknown")
    return MirrorPad(*_margins(entry, 1, len(data.shape)), symmetric), (data,)


def _concatenation(entry: Entry) -> list[Node]:
    options, inputs, output = entry.options(tflite.ConcatenationOptions), entry.all_inputs(), entry.outputs[0]
    require(fused_activation(options) == "none", "it has a fused activation")
    op = ops.Concatenation(axis_of(options.Axis() if options else 0, len(inputs[0].shape)))
    if not (parts := [tensor for tensor in inputs if tensor.type.size]):
        return known(np.zeros(op.output_shapes(inputs)[0]), entry.outputs)
    rescaled = {
        part: _rescaled(part, output)
        for part in parts
        if part.type.dtype == output.type.dtype == "uint8" and part.type.quantization != output.type.quantization
    }
    joined = tuple(rescaled[part].output if part in rescaled else part for part in parts)
    return [*rescaled.values(), Node(op, joined, tuple(entry.outputs))]


def _rescaled(part: Tensor, output: Tensor) -> Node:
    """A uint8 concatenation rescales in float32, unlike QUANTIZE, so it gets a table of its own."""
    require_quantized(part, "input")
    require_quantized(output, "output")
    scale = np.float32(part.scale) * (1 / np.float32(output.scale))
    steps = round_array(np.arange(256, dtype=np.float32) * scale - part.zero_point * scale) + output.zero_point
    table = Tensor.constant("rescaled", steps.clip(0, 255).astype(np.uint8), output.quantization)
    return Node(Gather(), (table, part), (shaped(output, part.shape),))


def _pack(entry: Entry) -> list[Node]:
    options, inputs = entry.options(tflite.PackOptions), entry.all_inputs()
    shape = inputs[0].shape
    require(all(tensor.shape == shape for tensor in inputs), "its inputs differ in shape")
    axis = axis_of(options.Axis() if options else 0, len(shape) + 1)
    raised = (*shape[:axis], 1, *shape[axis:])
    views = [Node(ops.Reshape(raised), (tensor,), (shaped(tensor, raised),)) for tensor in inputs]
    return [*views, Node(ops.Concatenation(axis), tuple(view.output for view in views), tuple(entry.outputs))]


def _spatial_margins(entry: Entry, block: Shape) -> tuple[Shape, Shape]:
    rest = (0,) * (len(entry.input(0).shape) - len(block) - 1)
    before, after = _margins(entry, 2, len(block))
    return (0, *before, *rest), (0, *after, *rest)


def _space_to_batch(entry: Entry) -> list[Node]:
    op = SpaceToBatchNd(tuple(entry.integers(1, "block")))
    pad = ops.Pad(*_spatial_margins(entry, op.block), _zero(entry.outputs[0]))
    return chain(entry.input(0), [pad, op] if any(pad.before + pad.after) else [op], entry.outputs)


def _batch_to_space(entry: Entry) -> list[Node]:
    data, op = entry.input(0), BatchToSpaceNd(tuple(entry.integers(1, "block")))
    (shape,), (before, after) = op.output_shapes([data]), _spatial_margins(entry, op.block)
    crop = ops.Slice.of([range(low, size - high) for low, size, high in zip(before, shape, after, strict=True)])
    return chain(data, [op, crop] if any(before + after) else [op], entry.outputs)


CONVERTERS: dict[str, Callable[[Entry], Converted]] = {
    "EXPAND_DIMS": _expand_dims,
    "MIRROR_PAD": _mirror_pad,
    "PAD": _pad,
    "PADV2": _pad,
    "RESHAPE": _reshape,
    "SQUEEZE": _squeeze,
}
EXPANSIONS: dict[str, Callable[[Entry], list[Node]]] = {
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "CONCATENATION": _concatenation,
    "PACK": _pack,
    "SPACE_TO_BATCH_ND": _space_to_batch,
    **shapes.EXPANSIONS,
    **slices.EXPANSIONS,
}
