"""Why a kernel cannot take a node. Each gives the reason, or None, so that they can be joined by `or`."""

import math
from collections.abc import Callable
from itertools import dropwhile

from microkiln.compiler.interface.kernel import natural_rows
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ops import AveragePool2D
from microkiln.compiler.ops.convolution import Weighted
from microkiln.compiler.ops.reductions import Reduction


def quantized(*dtypes: str) -> Callable[[Node], str | None]:
    """The check for a kernel whose values all have one of these types, and whose weights are constant bytes."""

    def check(node: Node) -> str | None:
        dtype = node.output.type.dtype
        return _unsuited_types(node, dtype if dtype in dtypes else dtypes[0])

    return check


def float_inputs(node: Node) -> str | None:
    others = [tensor.type.dtype for tensor in node.inputs if tensor.type.dtype != "float32"]
    return f"it has {others[0]} inputs, not float32" if others else None


def _unsuited_types(node: Node, dtype: str) -> str | None:
    is_weighted = isinstance(node.op, Weighted)
    for tensor in (*(node.inputs[:1] if is_weighted else node.inputs), *node.outputs):
        if tensor.type.dtype != dtype:
            return f"it is {tensor.type.dtype}, not {dtype}"
        if tensor.type.quantization is None:
            return "it is not quantised"
    if not is_weighted:
        return None
    _, weights, bias = node.inputs
    if not (weights.is_constant and bias.is_constant):
        return "its weights and bias are not constant"
    if weights.type.dtype != ("uint8" if dtype == "uint8" else "int8") or weights.type.quantization is None:
        return f"its weights are {weights.type.dtype}"
    return "its weights have a zero point" if dtype != "uint8" and any(weights.quantization.zero_points) else None


def too_many_groups(node: Node, most: int) -> str | None:
    assert isinstance(node.op, Weighted)
    groups = node.op.window(node.inputs).depth // node.op.filters(node.inputs[1]).shape[-1]
    return f"it has {groups} groups, more than {most}" if groups > most else None


def too_few_channels(channels: int, least: int) -> str | None:
    return f"it has {channels} channels, fewer than {least}" if channels < least else None


def too_many_averaged(node: Node, most: int) -> str | None:
    if not isinstance(node.op, AveragePool2D):
        return None
    window = node.op.window(node.inputs)
    area = math.prod(min(axis.taps, axis.size) for axis in (window.rows, window.columns))
    return f"it averages {area} values, more than {most}" if area > most else None


def scattered_axes(node: Node) -> str | None:
    """Refuses a reduction whose values are not one run of pixels."""
    assert isinstance(node.op, Reduction)
    axes, (data,) = node.op.axes, node.inputs
    if axes and math.prod(data.shape[axes[0] : axes[-1] + 1]) == node.op.count(data):
        return None
    return f"its axes {list(axes)} are not neighbours"


def broadcasting(node: Node) -> str:
    first, second = node.inputs
    return f"it broadcasts {list(first.shape)} with {list(second.shape)}"


def irregular_operand(node: Node, shortest: int = 1) -> str | None:
    """Refuses broadcasting, unless the smaller operand is one number or repeats along a row.

    One that repeats must have at least `shortest` values.
    """
    (small, large), output = sorted(node.inputs, key=lambda tensor: tensor.type.size), node.output
    trailing = tuple(dropwhile(lambda size: size == 1, small.shape))
    in_a_row = shortest <= small.type.size <= output.type.size // natural_rows(output)
    repeats = in_a_row and output.shape[-len(trailing) :] == trailing
    is_regular = large.type.size == output.type.size and (repeats or small.type.size in (1, output.type.size))
    return None if is_regular else broadcasting(node)
