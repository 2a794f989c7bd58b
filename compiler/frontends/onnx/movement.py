"""The ONNX operators that move values or make them from shapes."""

import math
from itertools import accumulate

import numpy as np

from microkiln.compiler.frontends.onnx.node import Converter, OnnxNode
from microkiln.compiler.frontends.operands import axis_of, completed
from microkiln.compiler.ir.limits import RANK
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.ops import Pad
from microkiln.compiler.ops.binary import broadcast
from microkiln.compiler.ops.builder import MAX_CONSTANT_VALUES, require_size
from microkiln.compiler.ops.checks import require
from microkiln.compiler.ops.indexing import Gather, GatherNd
from microkiln.compiler.ops.rearrange import DepthToSpace, SpaceToDepth, Tile
from microkiln.compiler.ops.resize import MirrorPad


def _constant(call: OnnxNode) -> Tensor:
    ((kind, value),) = call.attributes.items()
    require(kind in ("value", "value_float", "value_floats", "value_int", "value_ints"), f"its {kind} is not supported")
    call.read_attributes.add(kind)
    if kind == "value":
        return Tensor.constant(call.name, call.get(kind, np.zeros(0)))
    return call.constant(value, "int64" if "int" in kind else "float32")


def _constant_of_shape(call: OnnxNode) -> Tensor:
    shape, value = call.integers("shape", 0), call.get("value", np.zeros(1, np.float32))
    return call.filled(shape, value.item(), value.dtype.name)


def _range(call: OnnxNode) -> Tensor:
    (start,), (limit,), (step,) = map(call.numbers, ("start", "limit", "delta"), range(3))
    require_size([count := max(math.ceil((limit - start) / step), 0)], MAX_CONSTANT_VALUES)
    return call.constant(start + step * np.arange(count), call.input(0).type.dtype)


def _reshape(call: OnnxNode) -> Tensor:
    data, keeps_zero = call.input(0), call.get("allowzero")
    shape = [size if size or keeps_zero else data.shape[axis] for axis, size in enumerate(call.integers("shape", 1))]
    RANK.require(len(shape))
    return call.reshape(data, completed(shape, data.type.size))


def _flatten(call: OnnxNode) -> Tensor:
    data, axis = call.input(0), call.get("axis", 1)
    require(abs(axis) <= len(data.shape), f"its axis {axis} is outside {len(data.shape)} dimensions")
    return call.reshape(data, (math.prod(data.shape[:axis]), math.prod(data.shape[axis:])))


def _squeeze(call: OnnxNode) -> Tensor:
    data = call.input(0)
    axes = {axis_of(axis, len(data.shape)) for axis in call.integers("axes", 1)}
    return call.reshape(data, [n for axis, n in enumerate(data.shape) if (axis not in axes if axes else n != 1)])


def _unsqueeze(call: OnnxNode) -> Tensor:
    shape, axes = list(call.input(0).shape), call.integers("axes", 1)
    RANK.require(len(axes))
    for axis in sorted([axis_of(axis, len(shape) + len(axes)) for axis in axes]):
        shape.insert(axis, 1)
    return call.reshape(call.input(0), shape)


def concat(call: OnnxNode) -> Tensor:
    return call.join(call.all_inputs(), axis_of(call.get("axis"), len(call.input(0).shape)))


def _split(call: OnnxNode) -> list[Tensor]:
    data, count = call.input(0), call.output_count
    axis = axis_of(call.get("axis", 0), len(data.shape))
    require(call.get("num_outputs", count) == count, f"its num_outputs is not {count}")
    whole, even = data.shape[axis], -(-data.shape[axis] // count)
    sizes = call.integers("split", 1) or [*[even] * (count - 1), whole - even * (count - 1)]
    require(sum(sizes) == whole and min(sizes) >= 0, f"axis {axis} of {list(data.shape)} does not split into {sizes}")
    return [call.take(data, axis, range(end - size, end)) for size, end in zip(sizes, accumulate(sizes), strict=True)]


def _slice(call: OnnxNode) -> Tensor:
    data, starts, ends = call.input(0), call.integers("starts", 1), call.integers("ends", 2)
    axes, steps = call.integers("axes", 3) or range(len(starts)), call.integers("steps", 4) or [1] * len(starts)
    taken = list(map(range, data.shape))
    for listed, start, end, step in zip(axes, starts, ends, steps, strict=True):
        axis = axis_of(listed, len(taken))
        taken[axis] = taken[axis][max(start, -data.shape[axis]) : end : step]
    return call.slice(data, taken)


def _pad(call: OnnxNode) -> Tensor:
    data, amounts, mode = call.input(0), call.integers("pads", 1), call.get("mode", "constant")
    rank = len(data.shape)
    axes = [axis_of(axis, rank) for axis in call.integers("axes", 3)] or range(rank)
    margins = dict(zip(axes, zip(amounts[: len(axes)], amounts[len(axes) :], strict=True), strict=True))
    low, high = zip(*(margins.get(axis, (0, 0)) for axis in range(rank)), strict=True)
    data = call.slice(data, [range(max(-a, 0), n + min(b, 0)) for a, n, b in zip(low, data.shape, high, strict=True)])
    before, after = (tuple(max(amount, 0) for amount in side) for side in (low, high))
    require_size(padded := list(map(sum, zip(before, data.shape, after, strict=True))))
    (value,) = call.numbers("value", 2) or [0]
    if mode == "constant":
        return call.apply(Pad(before, after, value + 0), data)
    if mode == "reflect" or (mode == "edge" and max(before + after) <= 1):
        return call.apply(MirrorPad(before, after, symmetric=mode == "edge"), data)
    require(mode in ("edge", "wrap"), f"its mode {mode!r} is not supported")
    for axis, margin in enumerate(zip(before, after, strict=True)):
        if any(margin):
            require_size([padded[axis]], MAX_CONSTANT_VALUES)
            data = call.apply(
                Gather(axis), data, call.constant(np.pad(np.arange(data.shape[axis]), margin, mode), "int32")
            )
    return data


def _gather(call: OnnxNode) -> Tensor:
    data, indices = call.input(0), call.input(1)
    axis = axis_of(call.get("axis", 0), len(data.shape))
    if indices.is_constant and indices.type.size == 1 and -data.shape[axis] <= indices.values.item() < data.shape[axis]:
        at = indices.values.item() % data.shape[axis]
        return call.reshape(call.take(data, axis, range(at, at + 1)), Gather(axis).output_shapes([data, indices])[0])
    return call.apply(Gather(axis, from_end=True), data, indices)


def _gather_elements(call: OnnxNode) -> Tensor:
    """With the axis last, it is a GATHER whose other axes are all batches."""
    data, indices = call.input(0), call.input(1)
    axis, last = axis_of(call.get("axis", 0), len(data.shape)), len(data.shape) - 1
    taken = [range(data.shape[at] if at == axis else size) for at, size in enumerate(indices.shape)]
    operands = (call.move_axis(each, axis, -1) for each in (call.slice(data, taken), indices))
    return call.move_axis(call.apply(Gather(last, last, from_end=True), *operands), -1, axis)


def _gather_nd(call: OnnxNode) -> Tensor:
    data, indices = call.input(0), call.input(1)
    require(not call.get("batch_dims"), "it has batch dimensions")
    if indices.is_constant:
        indices = call.constant(indices.values + (indices.values < 0) * data.shape[: indices.shape[-1]], "int64")
    return call.apply(GatherNd(), data, indices)


def _scatter_nd(call: OnnxNode) -> Tensor:
    """What PyTorch writes for an assignment to a slice. Each part of the result is gathered from old or new."""
    data, indices, updates = map(call.input, range(3))
    require(indices.is_constant, "its indices are not constant")
    require(call.get("reduction", "none") == "none", "it has a reduction")
    outer, places = data.shape[: indices.shape[-1]], indices.values.reshape(-1, indices.shape[-1])
    require_size(outer, MAX_CONSTANT_VALUES)
    sources = np.arange(count := math.prod(outer)).reshape(outer)
    sources[tuple(places.T)] = count + np.arange(len(places))
    parts = [
        call.reshape(tensor, (n, data.type.size // count)) for tensor, n in ((data, count), (updates, len(places)))
    ]
    return call.reshape(call.apply(Gather(), call.join(parts, 0), call.constant(sources, "int32")), data.shape)


def _expand(call: OnnxNode) -> Tensor:
    data, wanted = call.input(0), call.integers("shape", 1)
    RANK.require(len(wanted))
    shape = broadcast([data.shape, tuple(wanted)])
    data = call.reshape(data, (1,) * (len(shape) - len(data.shape)) + data.shape)
    return (
        data
        if shape == data.shape
        else call.apply(Tile(tuple(a // b for a, b in zip(shape, data.shape, strict=True))), data)
    )


def _depth_to_space(call: OnnxNode) -> Tensor:
    data, block = call.move_axis(call.input(0), 1, -1), call.get("blocksize")
    if call.choice("mode", "DCR", "CRD") == "DCR":
        return call.move_axis(call.apply(DepthToSpace(block), data), -1, 1)
    ((batches, height, width, depth),) = DepthToSpace(block).output_shapes([data])
    blocks = call.transpose(call.reshape(data, (*data.shape[:3], depth, block, block)), (0, 1, 4, 2, 5, 3))
    return call.move_axis(call.reshape(blocks, (batches, height, width, depth)), -1, 1)


def _space_to_depth(call: OnnxNode) -> Tensor:
    require(call.get("mode", "DCR") == "DCR", "its mode is not DCR")
    return call.move_axis(call.apply(SpaceToDepth(call.get("blocksize")), call.move_axis(call.input(0), 1, -1)), -1, 1)


def _transpose(call: OnnxNode) -> Tensor:
    return call.transpose(call.input(0), call.get("perm", []) or range(len(call.input(0).shape))[::-1])


def _dropout(call: OnnxNode) -> Tensor:
    require(not any(call.numbers("training_mode", 2)), "it is in training mode; export the model after eval()")
    return call.input(0)


CONVERTERS: dict[str, Converter] = {
    "Concat": concat,
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "DepthToSpace": _depth_to_space,
    "Dropout": _dropout,
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "Identity": lambda call: call.input(0),
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "ScatterND": _scatter_nd,
    "Shape": lambda call: call.constant(call.input(0).shape[call.get("start") : call.get("end")], "int64"),
    "Size": lambda call: call.constant(call.input(0).type.size, "int64"),
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": lambda call: call.apply(Tile(tuple(call.integers("repeats", 1))), call.input(0)),
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
