"""Converters for the operators that make tensors from shapes. Most give a constant."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from microkiln.compiler.frontends.tflite.entry import Entry
from microkiln.compiler.ir.graph import InvalidNode, Node, Operator
from microkiln.compiler.ir.tensor import Array, Shape, Tensor
from microkiln.compiler.ops import Reshape
from microkiln.compiler.ops.checks import require
from microkiln.compiler.ops.movement import MOVABLE
from microkiln.compiler.ops.rearrange import Tile

_MAX_RANGE = 2**24


def chain(data: Tensor, steps: Sequence[Operator], outputs: Sequence[Tensor]) -> list[Node]:
    """Operators of one input, one after another. The tensors between them are like the output but for their shapes."""
    nodes = []
    for op in steps[:-1]:
        nodes.append(Node(op, (data,), (shaped(outputs[0], op.output_shapes([data])[0]),)))
        data = nodes[-1].output
    return [*nodes, Node(steps[-1], (data,), tuple(outputs))]


def shaped(tensor: Tensor, shape: Shape) -> Tensor:
    return Tensor(tensor.name, replace(tensor.type, shape=shape))


def known(values: Array, outputs: Sequence[Tensor]) -> list[Node]:
    """An output that is known already, as a view of a constant."""
    constant = Tensor.constant(
        outputs[0].name, values.astype(_dtype(outputs), copy=False), outputs[0].type.quantization
    )
    return [Node(Reshape(values.shape), (constant,), tuple(outputs))]


def _dtype(outputs: Sequence[Tensor]) -> str:
    require((dtype := outputs[0].type.dtype) in MOVABLE, f"its output is {dtype}, which is not supported")
    return dtype


def _zeros_like(entry: Entry) -> list[Node]:
    return known(entry.filled(entry.input(0).shape, _dtype(entry.outputs)), entry.outputs)


def _range(entry: Entry) -> list[Node]:
    bounds = [entry.input(index) for index in range(3)]
    require(all(each.is_constant and each.type.size == 1 for each in bounds), "its bounds are not constant")
    start, limit, step = (each.values.ravel()[0] for each in bounds)
    require(
        step and 0 <= (float(limit) - float(start)) / float(step) <= _MAX_RANGE,
        f"it goes from {start} to {limit} by {step}",
    )
    count = int(np.ceil((limit - start if start.dtype.kind == "f" else float(limit) - float(start)) / step))
    steps = entry.filled((count,), start.dtype.name, step)
    steps[:1] = start
    return known(np.cumsum(steps, dtype=start.dtype), entry.outputs)


def _broadcast_args(entry: Entry) -> list[Node]:
    return known(np.array(_broadcast(entry.integers(0, "shape"), entry.integers(1, "shape"))), entry.outputs)


def _broadcast(first: Sequence[int], second: Sequence[int]) -> Shape:
    try:
        return np.broadcast_shapes(tuple(first), tuple(second))
    except ValueError:
        raise InvalidNode(f"{list(first)} and {list(second)} do not broadcast") from None


def _spread(data: Tensor, shape: Sequence[int], outputs: Sequence[Tensor]) -> list[Node]:
    require(_broadcast(data.shape, shape) == tuple(shape), f"{list(data.shape)} cannot be broadcast to {list(shape)}")
    if 0 in shape:
        return known(np.zeros(shape), outputs)
    raised = (1,) * (len(shape) - len(data.shape)) + data.shape
    return chain(data, [Reshape(raised), Tile(tuple(a // b for a, b in zip(shape, raised, strict=True)))], outputs)


EXPANSIONS: dict[str, Callable[[Entry], list[Node]]] = {
    "BROADCAST_ARGS": _broadcast_args,
    "BROADCAST_TO": lambda entry: _spread(entry.input(0), entry.integers(1, "shape"), entry.outputs),
    "FILL": lambda entry: _spread(entry.input(1), entry.integers(0, "shape"), entry.outputs),
    "RANGE": _range,
    "RANK": lambda entry: known(np.array(len(entry.input(0).shape)), entry.outputs),
    "SHAPE": lambda entry: known(np.array(entry.input(0).shape), entry.outputs),
    "ZEROS_LIKE": _zeros_like,
}
