"""What the operators that compute need beyond their rows in `builtins`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import tflite

from microkiln.compiler import ops
from microkiln.compiler.frontends.tflite.attributes import Completion, with_inputs
from microkiln.compiler.frontends.tflite.entry import Converted, Entry, fused_activation
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.ops.checks import require
from microkiln.compiler.ops.convolution import Convolution, Weighted
from microkiln.compiler.ops.pooling import Pool
from microkiln.compiler.ops.window import Axis


def _is_same(options: Any) -> bool:
    mode = options.Padding()
    require(mode in (tflite.Padding.SAME, tflite.Padding.VALID), f"its padding mode {mode} is unknown")
    return bool(mode == tflite.Padding.SAME)


def _padded(op: Convolution | Pool, inputs: tuple[Tensor, ...], options: Any) -> Converted:
    if not _is_same(options):
        return op, inputs
    window = op.window(inputs)
    return dataclasses.replace(op, padding=(*window.rows.same_padding(), *window.columns.same_padding())), inputs


def _weighted_inputs(
    op: Weighted, entry: Entry, options: Any, order: tuple[int, int, int] = (0, 1, 2)
) -> tuple[Tensor, ...]:
    data, weights, bias = entry.input(order[0]), entry.input(order[1]), entry.optional(order[2])
    if bias is None or bias.type.size == 0:
        narrow = hasattr(options, "QuantizedBiasType") and options.QuantizedBiasType() == tflite.TensorType.INT32
        dtype = {"float32": "float32", "int16": "int32" if narrow else "int64"}.get(data.type.dtype, "int32")
        bias = Tensor.constant(f"{weights.name}.bias", entry.filled((op.channels(weights),), dtype))
    return data, weights, bias


def _transpose_conv(op: ops.TransposeConv2D, entry: Entry, options: Any) -> Converted:
    inputs = _weighted_inputs(op, entry, options, (2, 1, 3))
    shape = entry.integers(0, "output shape") if entry.input(0).is_constant else list(entry.outputs[0].shape)
    require(len(shape) == 4, f"its output {shape} does not have 4 dimensions")
    window, same = op.window(inputs), _is_same(options)
    padding: list[int] = []
    for axis, size, stride in zip((window.rows, window.columns), shape[1:3], op.stride, strict=True):
        # The file gives the padding of the convolution that would lead back from the output to the input.
        cropped = Axis(size, axis.taps, stride).same_padding()[0] if same else 0
        padding += axis.taps - 1 - cropped, size + cropped - axis.size
    require(min(padding) >= 0, f"its output {shape} is too small for its input {list(inputs[0].shape)}")
    top, bottom, left, right = padding
    return dataclasses.replace(op, padding=(top, bottom, left, right)), inputs


def _convolution(op: Convolution, entry: Entry, options: Any) -> Converted:
    return _padded(op, _weighted_inputs(op, entry, options), options)


def _fully_connected(op: ops.FullyConnected, entry: Entry, options: Any) -> Converted:
    require(not (options and options.WeightsFormat()), "its weights are in a shuffled format")
    return op, _weighted_inputs(op, entry, options)


def _pool(op: Pool, entry: Entry, options: Any) -> Converted:
    return _padded(op, (entry.input(0),), options)


def _dequantize(op: ops.Dequantize, entry: Entry, options: Any) -> Converted:
    """A constant with blockwise scales is in floats already."""
    data = entry.input(0)
    return ops.Reshape(data.shape) if data.is_constant and data.type.dtype == "float32" else op, (data,)


def _l2_normalization(op: ops.L2Normalization, entry: Entry, options: Any) -> Converted:
    require(fused_activation(options) == "none", "it has a fused activation")
    return with_inputs(op, entry)


def _select(entry: Entry) -> list[Node]:
    """Here a condition of one dimension chooses along the first axis."""
    op, (condition, *choices) = with_inputs(ops.SelectV2(), entry)
    if len(condition.shape) != 1 or len(choices[0].shape) < 2:
        return [Node(op, (condition, *choices), tuple(entry.outputs))]
    shape = condition.shape + (1,) * (len(choices[0].shape) - 1)
    raised = Tensor(condition.name, dataclasses.replace(condition.type, shape=shape))
    return [Node(ops.Reshape(shape), (condition,), (raised,)), Node(op, (raised, *choices), tuple(entry.outputs))]


COMPLETIONS: dict[str, Completion] = {
    **{name: _pool for name, kind in ops.OPERATORS.items() if issubclass(kind, Pool)},
    "CONV_2D": _convolution,
    "DEPTHWISE_CONV_2D": _convolution,
    "DEQUANTIZE": _dequantize,
    "FULLY_CONNECTED": _fully_connected,
    "L2_NORMALIZATION": _l2_normalization,
    "TRANSPOSE_CONV": _transpose_conv,
}
EXPANSIONS: dict[str, Callable[[Entry], list[Node]]] = {"SELECT": _select}
