"""Converters for ONE_HOT and SIGN, which are made of comparisons."""

from collections.abc import Callable

import numpy as np
import tflite

from microkiln.compiler.frontends.operands import axis_of
from microkiln.compiler.frontends.tflite.entry import Entry
from microkiln.compiler.frontends.tflite.shapes import shaped
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Tensor, TensorType
from microkiln.compiler.ops import Reshape
from microkiln.compiler.ops.checks import require, require_dtype
from microkiln.compiler.ops.logic import Cast, Equal, Greater, Less, SelectV2
from microkiln.compiler.ops.quantized import PLAIN

_MAX_DEPTH = 2**20


def _one_hot(entry: Entry) -> list[Node]:
    indices, (depth,) = entry.input(0), entry.integers(1, "depth", 1)
    require_dtype(indices, "input", ("int32", "int64"))
    require(0 < depth <= _MAX_DEPTH, f"its depth is {depth}")
    axis = axis_of(entry.required_options(tflite.OneHotOptions).Axis(), len(indices.shape) + 1)
    before, after = indices.shape[:axis], indices.shape[axis:]
    classes = Tensor.constant("classes", np.arange(depth, dtype=indices.type.dtype).reshape(-1, *(1 for _ in after)))
    raised, is_hot = shaped(indices, (*before, 1, *after)), Tensor("hot", TensorType("bool", (*before, depth, *after)))
    return [
        Node(Reshape(raised.shape), (indices,), (raised,)),
        Node(Equal(), (raised, classes), (is_hot,)),
        Node(SelectV2(), (is_hot, entry.input(2), entry.input(3)), tuple(entry.outputs)),
    ]


def _sign(entry: Entry) -> list[Node]:
    data = entry.input(0)
    require_dtype(data, "input", PLAIN)
    zero, minus_one = (Tensor.constant("sign", np.array(value, data.type.dtype)) for value in (0, -1))
    above, below = (Tensor(data.name, TensorType("bool", data.shape)) for _ in range(2))
    step = shaped(data, data.shape)
    return [
        Node(Greater(), (data, zero), (above,)),
        Node(Cast(), (above,), (step,)),
        Node(Less(), (data, zero), (below,)),
        Node(SelectV2(), (below, minus_one, step), tuple(entry.outputs)),
    ]


EXPANSIONS: dict[str, Callable[[Entry], list[Node]]] = {"ONE_HOT": _one_hot, "SIGN": _sign}
