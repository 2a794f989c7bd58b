"""A way to draw each operator, in int8 where it has that type.

An operator of a usual family is drawn as its family is, with attributes drawn by their types.
"""

import math
from collections.abc import Callable
from dataclasses import MISSING, fields, replace
from functools import partial
from typing import Any

import numpy as np

from microkiln.compiler import ops
from microkiln.compiler.ir.graph import Node, Operator
from microkiln.compiler.ir.tensor import Shape, Tensor, TensorType
from microkiln.workflows.conformance.layers import ACTIVATIONS, RandomLayers

_CHOICES: dict[Any, tuple[float, ...]] = {bool: (False, True), int: (1, 2, 3), float: (0.125, 0.25, 1.5, -0.25)}


def _data(random: RandomLayers) -> Tensor:
    image = [1, random.between(1, 9), random.between(1, 9), random.channels()]
    return random.tensor(random.pick(image, image, [random.between(1, 6) for _ in range(random.between(1, 4))]))


def _node(random: RandomLayers, op: Operator, *inputs: Tensor, like: Tensor | None = None) -> Node:
    """The output has the scale and zero point of `like`, or else its own."""
    scale, zero_point = (like.scale, like.zero_point) if like else (None, None)
    return Node(op, inputs, (random.tensor(op.output_shapes(inputs)[0], scale, zero_point),))


def _with_attributes(kind: type[Operator], random: RandomLayers, **given: Any) -> Any:
    """A draw may be one that the operator refuses. An attribute of another type keeps its default."""
    for field in (field for field in fields(kind) if field.name not in given and not field.kw_only):
        if field.name == "activation" and kind.fuses_activation:
            given[field.name] = random.pick(*ACTIVATIONS)
        elif choices := _CHOICES.get(field.type):
            given[field.name] = random.pick(*choices, *{field.default}.difference([MISSING], choices))
    return kind(**given)


def _pointwise(op: Operator, random: RandomLayers) -> Node:
    data = _data(random)
    return _node(random, op, data, like=random.pick(data, None, None))


def _sigmoid(op: Operator, scale: float, zero_point: int, random: RandomLayers) -> Node:
    return _node(random, op, _data(random), like=random.tensor((), scale, zero_point))


def _arithmetic(kind: type[ops.Sub | ops.Mul], random: RandomLayers) -> Node:
    node = random.add()
    first, second = node.inputs
    like = random.tensor((), 100 * first.scale * second.scale) if kind is ops.Mul else node.output
    return _node(random, kind(random.pick(*ACTIVATIONS)), first, second, like=like)


def _extremum(op: Operator, random: RandomLayers) -> Node:
    first, second = random.add().inputs
    alike = replace(second, type=replace(second.type, quantization=first.quantization))
    return _node(random, op, first, alike, like=first)


def _dequantize(random: RandomLayers) -> Node:
    data = _data(random)
    return Node(ops.Dequantize(), (data,), (_unscaled(data.shape),))


def _unscaled(shape: Shape, dtype: str = "float32") -> Tensor:
    return Tensor("tensor", TensorType(dtype, shape))


def _plain(op: ops.Elementwise | ops.Pointwise, random: RandomLayers) -> Node:
    shape, dtype = _data(random).shape, _plain_type(op.dtypes)
    return Node(op, tuple(_unscaled(shape, dtype) for _ in range(op.arity or 2)), (_unscaled(shape, dtype),))


def _plain_type(dtypes: tuple[str, ...]) -> str:
    return "float32" if "float32" in dtypes else dtypes[0]


def _root(op: Operator, random: RandomLayers) -> Node:
    """No stored value is negative."""
    return _node(random, op, random.tensor(_data(random).shape, zero_point=-128))


def _pair(op: Operator, random: RandomLayers) -> Node:
    first, second = random.add().inputs
    return _node(random, op, first, second, like=random.tensor((), 100 * max(first.scale, second.scale) ** 2))


def _by_channel(op: Operator, random: RandomLayers) -> Node:
    """The second input is a constant for each channel, and never 0."""
    data = _data(random)
    values = random.generator.integers(1, 128, data.shape[-1:], np.int8) * np.int8(random.pick(1, 1, -1))
    return _node(random, op, data, Tensor.constant("values", values, random.tensor((), None, 0).quantization))


def _comparison(op: Operator, random: RandomLayers) -> Node:
    inputs = random.add().inputs
    return Node(op, inputs, (_unscaled(op.output_shapes(inputs)[0], "bool"),))


def _position(kind: type[ops.Position], random: RandomLayers) -> Node:
    data = _data(random)
    op = kind((random.between(0, len(data.shape) - 1),))
    return Node(op, (data,), (_unscaled(op.output_shapes([data])[0], "int32"),))


def _matmul(random: RandomLayers) -> Node:
    op, batch = ops.BatchMatmul(random.pick(False, False, True), random.pick(False, True)), random.between(1, 3)
    rows, depth, columns = (random.channels() for _ in range(3))
    first, second = (
        random.tensor(op.oriented(*each)) for each in enumerate([(batch, rows, depth), (batch, depth, columns)])
    )
    return _node(random, op, first, second, like=random.tensor((), 100 * depth**0.5 * first.scale * second.scale))


def _lookup(random: RandomLayers) -> Node:
    return _pointwise(ops.Lookup(tuple(random.generator.integers(-128, 128, 256).tolist())), random)


def _transpose(random: RandomLayers) -> Node:
    data = _data(random)
    return _node(random, ops.Transpose(tuple(random.generator.permutation(len(data.shape)).tolist())), data, like=data)


def _reduction(kind: type[ops.Reduction], random: RandomLayers) -> Node:
    data = _data(random)
    axes = (1, 2) if len(data.shape) == 4 and random.pick(True, False) else (random.between(0, len(data.shape) - 1),)
    rescales = issubclass(kind, ops.Sum) and random.pick(True, False)
    op = _with_attributes(kind, random, axes=axes, keep_dims=random.pick(True, False))
    return _node(random, op, data, like=None if rescales else data)


def _reshape(random: RandomLayers) -> Node:
    data = _data(random)
    return _node(random, ops.Reshape(random.pick((1, math.prod(data.shape)), data.shape[::-1])), data, like=data)


def _pad(random: RandomLayers) -> Node:
    data = _data(random)
    before, after = (tuple(random.pick(0, 0, 1, 2) * (axis > 0) for axis in range(len(data.shape))) for _ in range(2))
    value = random.pick(data.zero_point, data.zero_point, random.zero_point())
    return _node(random, ops.Pad(before, after, value), data, like=data)


def _slice(random: RandomLayers) -> Node:
    data = _data(random)
    taken = [range(random.between(0, size - 1), size, random.pick(*[1] * 5, 2)) for size in data.shape]
    sizes = tuple(random.between(1, len(indices)) for indices in taken)
    op = ops.Slice(tuple(indices.start for indices in taken), sizes, tuple(indices.step for indices in taken))
    return _node(random, op, data, like=data)


def _concatenation(random: RandomLayers) -> Node:
    data = _data(random)
    axis = random.between(0, len(data.shape) - 1)
    shapes = ([*data.shape[:axis], random.channels(), *data.shape[axis + 1 :]] for _ in range(random.between(1, 2)))
    others = (random.tensor(shape, data.scale, data.zero_point) for shape in shapes)
    return _node(random, ops.Concatenation(axis), data, *others, like=data)


def _resize(kind: type[ops.ResizeNearestNeighbor | ops.ResizeBilinear], random: RandomLayers) -> Node:
    data = random.tensor([1, random.between(1, 6), random.between(1, 6), random.channels()])
    factor = random.pick(2, 2, 4, 3, 1.5)
    size = int(data.shape[1] * factor), int(data.shape[2] * factor)
    modes = random.pick((False, False), (False, True), (True, False))
    return _node(random, kind(size, *modes), data, like=data)


def _transposed(random: RandomLayers) -> Node:
    taps, stride, depth = random.between(1, 4), random.between(1, 3), random.channels()
    # As a SAME or a VALID one is imported.
    total = taps + stride - 2 if random.pick(True, False) and taps >= stride else 2 * (taps - 1)
    before = taps - 1 - (2 * (taps - 1) - total) // 2
    op = ops.TransposeConv2D(
        random.pick(*ACTIVATIONS), (stride, stride), (before, total - before, before, total - before)
    )
    return random.weighted(
        op, (1, random.between(1, 5), random.between(1, 5), depth), (random.channels(), taps, taps, depth)
    )


def _select(random: RandomLayers) -> Node:
    data = _data(random)
    other = random.tensor(data.shape, data.scale, data.zero_point)
    return _node(random, ops.SelectV2(), _unscaled(data.shape, "bool"), data, other, like=data)


def _cast(random: RandomLayers) -> Node:
    data = _data(random)
    return Node(ops.Cast(), (data,), (_unscaled(data.shape, random.pick("int32", "float32", "bool")),))


def _of_its_family(kind: Any, random: RandomLayers) -> Node:
    has_int8 = "int8" in kind.dtypes
    if kind.is_elementwise and not has_int8:
        return _plain(_with_attributes(kind, random), random)
    if issubclass(kind, ops.Position):
        node = _position(kind, random)
    elif issubclass(kind, ops.Reduction):
        node = _reduction(kind, random)
    elif issubclass(kind, ops.Pool):
        node = random.pool(kind)
    else:
        draw = next(draw for family, draw in _FAMILIES.items() if issubclass(kind, family))
        node = draw(_with_attributes(kind, random), random)
    if has_int8:
        return node
    data, output = (_unscaled(tensor.shape, _plain_type(kind.dtypes)) for tensor in (*node.inputs, node.output))
    return Node(node.op, (data,), (output,))


# The first that an operator belongs to draws it.
_FAMILIES: dict[type, Callable[[Operator, RandomLayers], Node]] = {
    ops.Comparison: _comparison,
    ops.Extremum: _extremum,
    ops.Binary: _pair,
    ops.Root: _root,
    ops.Pointwise: _pointwise,
    ops.Normalization: _pointwise,
}

GENERATORS: dict[str, Callable[[RandomLayers], Node]] = {
    **{
        name: partial(_of_its_family, kind)
        for name, kind in ops.OPERATORS.items()
        if issubclass(kind, (*_FAMILIES, ops.Reduction, ops.Pool))
    },
    # These belong to no family, or need particular scales or operands.
    "ADD": RandomLayers.add,
    "ADD_N": partial(_plain, ops.AddN()),
    "BATCH_MATMUL": _matmul,
    "CAST": _cast,
    "CONCATENATION": _concatenation,
    "CONV_2D": RandomLayers.convolution,
    "DEPTHWISE_CONV_2D": lambda random: random.pick(random.depthwise, random.depthwise_3x3)(),
    "DEQUANTIZE": _dequantize,
    "DIV": partial(_by_channel, ops.Div()),
    "FULLY_CONNECTED": RandomLayers.dense,
    "L2_NORMALIZATION": partial(_sigmoid, ops.L2Normalization(), 2**-7, 0),
    "LOGICAL_NOT": partial(_plain, ops.LogicalNot()),
    "LOGISTIC": partial(_sigmoid, ops.Logistic(), 2**-8, -128),
    "LOG_SOFTMAX": partial(_sigmoid, ops.LogSoftmax(), 2**-4, 127),
    "LOOKUP": _lookup,
    "MUL": partial(_arithmetic, ops.Mul),
    "PAD": _pad,
    "PRELU": partial(_by_channel, ops.Prelu()),
    "RESHAPE": _reshape,
    "RESIZE_BILINEAR": partial(_resize, ops.ResizeBilinear),
    "RESIZE_NEAREST_NEIGHBOR": partial(_resize, ops.ResizeNearestNeighbor),
    "SELECT_V2": _select,
    "SLICE": _slice,
    "SOFTMAX": RandomLayers.softmax,
    "SUB": partial(_arithmetic, ops.Sub),
    "TANH": partial(_sigmoid, ops.Tanh(), 2**-7, 0),
    "TRANSPOSE": _transpose,
    "TRANSPOSE_CONV": _transposed,
}
