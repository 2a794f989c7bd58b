"""Converters for the operators that take parts of a tensor."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np
import tflite

from microkiln.compiler import ops
from microkiln.compiler.frontends.operands import axis_of
from microkiln.compiler.frontends.tflite.entry import Entry
from microkiln.compiler.frontends.tflite.shapes import chain, known, shaped
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Quantization, Shape, Tensor, TensorType
from microkiln.compiler.ops.checks import require
from microkiln.compiler.ops.indexing import DynamicSlice, Gather


def _slice(entry: Entry) -> list[Node]:
    data = entry.input(0)
    size = entry.integers(2, "size", len(data.shape))
    if not entry.input(1).is_constant and data.shape:
        # All the rest of an axis has a fixed size only if it begins at 0, which the kernel then checks.
        size = [whole if n == -1 else n for whole, n in zip(data.shape, size, strict=True)]
        return [Node(DynamicSlice(tuple(size)), (data, entry.input(1)), tuple(entry.outputs))]
    begin = entry.integers(1, "begin", len(data.shape))
    size = [whole - at if n == -1 else n for whole, at, n in zip(data.shape, begin, size, strict=True)]
    return _sliced(data, ops.Slice(tuple(begin), tuple(size), (1,) * len(size)), tuple(size), entry.outputs)


def _strided_slice(entry: Entry) -> list[Node]:
    data, options = entry.input(0), entry.required_options(tflite.StridedSliceOptions)
    # Which of these matter depends on the others.
    entry.read_options.update(("BeginMask", "EndMask", "ShrinkAxisMask", "Offset"))
    if not entry.input(1).is_constant and options.ShrinkAxisMask():
        return _indexed(entry, options)
    begins = entry.integers(1, "begin")
    ends, strides = entry.integers(2, "end", len(begins)), entry.integers(3, "strides", len(begins))
    require(all(strides), "it has a stride of 0")
    ellipsis, new_axes = options.EllipsisMask(), options.NewAxisMask()
    named = sum(not (ellipsis | new_axes) >> at & 1 for at in range(len(begins)))
    require(named <= len(data.shape), f"it has bounds for {named} axes of {list(data.shape)}")
    require(ellipsis.bit_count() <= 1, "it has more than one ellipsis")
    axes = [range(size) for size in data.shape]
    taken: list[range] = []
    shape: list[int] = []
    for at, (begin, end, stride) in enumerate(zip(begins, ends, strides, strict=True)):
        start = None if options.BeginMask() >> at & 1 else begin
        if ellipsis >> at & 1:
            skipped = axes[len(taken) :][: len(axes) - named]
            taken += skipped
            shape += map(len, skipped)
        elif new_axes >> at & 1:
            shape.append(1)
        elif options.ShrinkAxisMask() >> at & 1:
            require(stride > 0, "it drops an axis that has a negative stride")
            taken.append(axes[len(taken)][start:][:1])
        else:
            axis = axes[len(taken)]
            end += axis[start::stride].start if options.Offset() else 0
            taken.append(axis[start : None if options.EndMask() >> at & 1 else end : stride])
            shape.append(len(taken[-1]))
    rest = axes[len(taken) :]
    return _sliced(data, ops.Slice.of([*taken, *rest]), (*shape, *map(len, rest)), entry.outputs)


def _indexed(entry: Entry, options: Any) -> list[Node]:
    """As `x[i]` and `x[:, i, j]` with computed indices. All other axes must be taken whole."""
    data, begins, output = entry.input(0), entry.input(1), entry.outputs[0]
    entry.read_inputs.add(2)  # an index has no end
    strides = entry.integers(3, "strides", begins.type.size)
    named, dropped, ellipsis = (1 << len(strides)) - 1, options.ShrinkAxisMask(), options.EllipsisMask()
    whole = options.BeginMask() & options.EndMask() | ellipsis
    require(
        dropped ^ whole == named and set(strides) == {1} and not options.NewAxisMask() and ellipsis.bit_count() <= 1,
        "its begin input is not constant, and it takes a range of an axis",
    )
    require(len(strides) - bool(ellipsis) <= len(data.shape), f"it has too many bounds for {list(data.shape)}")
    nodes, skipped = [], len(data.shape) - len(strides)
    for at in (at for at in reversed(range(len(strides))) if dropped >> at & 1):
        index, op = shaped(begins, ()), Gather(at + skipped * (0 < ellipsis < 1 << at), from_end=True)
        nodes += _sliced(begins, ops.Slice((at,), (1,), (1,)), (), [index])
        nodes.append(Node(op, (data, index), (data := shaped(output, op.output_shapes([data, index])[0]),)))
    return [*nodes[:-1], replace(nodes[-1], outputs=tuple(entry.outputs))]


def _reverse(entry: Entry) -> list[Node]:
    data = entry.input(0)
    axes = {axis_of(axis, len(data.shape)) for axis in entry.integers(1, "axes")}
    taken = [range(size)[:: -1 if axis in axes else 1] for axis, size in enumerate(data.shape)]
    return _sliced(data, ops.Slice.of(taken), data.shape, entry.outputs)


def _split(entry: Entry) -> list[Node]:
    data, count = entry.input(1), len(entry.outputs)
    axis = axis_of(entry.integers(0, "axis", 1)[0], len(data.shape))
    return _parts(data, axis, [data.shape[axis] // count] * count, entry.outputs)


def _split_v(entry: Entry) -> list[Node]:
    data, sizes = entry.input(0), entry.integers(1, "sizes", len(entry.outputs))
    axis = axis_of(entry.integers(2, "axis", 1)[0], len(data.shape))
    if sizes.count(-1) == 1:
        sizes[sizes.index(-1)] = data.shape[axis] - sum(sizes) - 1
    return _parts(data, axis, sizes, entry.outputs)


def _unpack(entry: Entry) -> list[Node]:
    data, options = entry.input(0), entry.options(tflite.UnpackOptions)
    axis = axis_of(options.Axis() if options else 0, len(data.shape))
    return _parts(data, axis, [1] * len(entry.outputs), entry.outputs, drop_axis=True)


def _parts(
    data: Tensor, axis: int, sizes: Sequence[int], outputs: Sequence[Tensor], *, drop_axis: bool = False
) -> list[Node]:
    require(
        sum(sizes) == data.shape[axis] and min(sizes) >= 0,
        f"axis {axis} of {list(data.shape)} does not split into {list(sizes)}",
    )
    nodes = []
    for output, size, end in zip(outputs, sizes, accumulate(sizes), strict=True):
        op = ops.Slice.along(data.shape, axis, range(end - size, end))
        nodes += _sliced(data, op, op.size[:axis] + op.size[axis + drop_axis :], [output])
    return nodes


def _sliced(data: Tensor, op: ops.Slice, shape: Shape, outputs: Sequence[Tensor]) -> list[Node]:
    """A slice, and a reshape if it drops or adds axes."""
    if min(shape, default=1) == 0:
        return known(np.zeros(shape), outputs)
    return chain(data, [op] if shape == op.size else [op, ops.Reshape(shape)], outputs)


def _gather(entry: Entry) -> list[Node]:
    data, indices, options = entry.input(0), entry.input(1), entry.options(tflite.GatherOptions)
    axis, batch = (options.Axis(), options.BatchDims()) if options else (0, 0)
    op = Gather(axis_of(axis, len(data.shape)), batch + len(indices.shape) * (batch < 0))
    if 0 in (shape := op.output_shapes([data, indices])[0]):
        return known(np.zeros(shape), entry.outputs)
    return [Node(op, (data, indices), tuple(entry.outputs))]


def _embedding_lookup(entry: Entry) -> list[Node]:
    indices, table, outputs = entry.input(0), entry.input(1), tuple(entry.outputs)
    if table.type.dtype == outputs[0].type.dtype:
        return [Node(Gather(), (table, indices), outputs)]
    given = table.type.quantization
    require(given and not any(given.zero_points) and not given.axis, "its table is not symmetric with a scale per row")
    (shape,), scales = Gather().output_shapes([table, indices]), table.quantization.scales
    rows = Tensor(
        table.name, TensorType(table.type.dtype, shape, Quantization((scales[0] if len(scales) == 1 else 1.0,), (0,)))
    )
    lookup = Node(Gather(), (table, indices), (rows,))
    if len(scales) == 1:
        return [lookup, Node(ops.Dequantize(), (rows,), outputs)]
    column = Tensor.constant("scales", np.array(scales, np.float32).reshape(-1, *(1 for _ in table.shape[1:])))
    steps = Tensor(table.name, TensorType("float32", shape))
    factors = Tensor("scales", TensorType("float32", Gather().output_shapes([column, indices])[0]))
    scaling = Node(ops.Dequantize(), (rows,), (steps,)), Node(Gather(), (column, indices), (factors,))
    return [lookup, *scaling, Node(ops.Mul(), (steps, factors), outputs)]


EXPANSIONS: dict[str, Callable[[Entry], list[Node]]] = {
    "EMBEDDING_LOOKUP": _embedding_lookup,
    "GATHER": _gather,
    "REVERSE_V2": _reverse,
    "SLICE": _slice,
    "SPLIT": _split,
    "SPLIT_V": _split_v,
    "STRIDED_SLICE": _strided_slice,
    "UNPACK": _unpack,
}
