"""Operators that weigh their input: inputs are the data, the weights and the bias.

Float data may meet int8 weights. Such a hybrid layer is a float one with the weights that those stand for.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Array, Shape, Tensor
from microkiln.compiler.ops.checks import (
    require,
    require_alike,
    require_dtype,
    require_factor,
    require_quantized,
    require_room,
)
from microkiln.compiler.ops.fixed_point import FRACTION_BITS
from microkiln.compiler.ops.quantized import (
    REAL,
    Activation,
    OutputStage,
    Rounded,
    Rounding,
    activated,
    is_quantized,
    largest_magnitude,
)
from microkiln.compiler.ops.window import Axis, Padding, Pair, Window

# For each type of data, the types that the weights and the bias may have. Accumulators have the bias's type.
_OPERAND_TYPES = {
    "int8": (("int8",), ("int32",)),
    "uint8": (("uint8",), ("int32",)),
    "int16": (("int8",), ("int64", "int32")),
    "float32": (("float32", "int8"), ("float32",)),
}


@dataclass(frozen=True)
class Weighted(Rounded):
    arity = 3
    dtypes: ClassVar[tuple[str, ...]] = REAL
    fuses_activation = True
    is_sum = True
    weight_rank: ClassVar[int]
    channel_axis: ClassVar[int]  # of the weights

    activation: Activation = "none"
    # An ONNX bias need not be a whole number of the accumulator's steps. These are the fractions, in `FRACTION_BITS`.
    bias_fractions: tuple[int, ...] = field(default=(), kw_only=True)

    @abstractmethod
    def window(self, inputs: Sequence[Tensor]) -> Window: ...

    @abstractmethod
    def arranged(self, weights: Array) -> Array:
        """The weights, viewed as a grouped convolution's: [output channel, row, column, channel in its group]."""

    def filters(self, weights: Tensor) -> Array:
        """The values of constant weights, in the layout of `arranged`."""
        return self.arranged(weights.values)

    @property
    def spread(self) -> Pair:
        """How far apart the input's pixels are under the window. Between them are zeros."""
        return 1, 1

    def channels(self, weights: Tensor) -> int:
        require(
            len(weights.shape) == self.weight_rank and weights.type.size > 0,
            f"its weights {list(weights.shape)} do not fill {self.weight_rank} dimensions",
        )
        return weights.shape[self.channel_axis]

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        data, weights, bias = inputs
        channels = self.channels(weights)
        require_alike({"input": data, "output": outputs[0]}, self.dtypes)
        weight_types, bias_types = _OPERAND_TYPES[data.type.dtype]
        require(
            weights.type.dtype in weight_types,
            f"its weights are {weights.type.dtype}; only {' or '.join(weight_types)} is supported",
        )
        require_dtype(bias, "bias", bias_types)
        require(bias.type.size == channels, f"it has {bias.type.size} biases for {channels} channels")
        if is_quantized(weights):
            self._check_weight_scales(data, weights)
        if self.bias_fractions:
            self._check_fractions(inputs, outputs[0])
        if not is_quantized(data):
            return
        for factor in _factors(data, weights, outputs[0]):
            require_factor(factor, 7 if bias.type.dtype == "int64" else 29)
        if self.rounds_once:
            self._check_room(inputs, outputs[0])
        elif bias.type.dtype == "int64":
            largest = np.abs(bias.values.astype(float)).max() if bias.is_constant else 0
            require(largest + weights.type.size // channels * 2**23 < 2**47, "its accumulators could overflow 48 bits")

    def _check_room(self, inputs: Sequence[Tensor], output: Tensor) -> None:
        data, weights, bias = inputs
        require(bias.is_constant, "to round once its bias must be constant")
        require(data.type.dtype != "int16" or bias.type.dtype == "int64", "to round int16 once its bias must be int64")
        totals = np.array(weights.type.size // self.channels(weights) * largest_magnitude(weights))
        if weights.is_constant:
            totals = np.abs(self.filters(weights).astype(np.int16) - weights.zero_point).sum((1, 2, 3), np.int64)
        largest = totals * largest_magnitude(data) + np.abs(bias.values.ravel().astype(float))
        require_room(_factors(data, weights, output), largest, 40 if data.type.dtype == "int16" else 32)

    def _check_fractions(self, inputs: Sequence[Tensor], output: Tensor) -> None:
        data, weights, bias = inputs
        is_suited = self.rounds_once and data.type.element_bytes == 1 and weights.is_constant
        require(is_suited, "only an 8-bit layer with constant weights that rounds once has fractions of a bias")
        fit = len(self.bias_fractions) == bias.type.size and set(self.bias_fractions) <= set(range(2**FRACTION_BITS))
        require(fit, f"the fractions of its bias are not one of {FRACTION_BITS} bits for each channel")
        require(max(_factors(data, weights, output)) < 1, "with fractions of a bias its multipliers must be below 1")

    def _check_weight_scales(self, data: Tensor, weights: Tensor) -> None:
        require(weights.type.quantization, "its weights have no scale")
        scales, axis = weights.quantization.scales, weights.quantization.axis
        require(
            len(scales) == 1 or (len(scales), axis) == (self.channels(weights), self.channel_axis),
            f"its weights have {len(scales)} scales along axis {axis}, not one per output channel",
        )
        require(all(0 <= scale < math.inf for scale in scales), "a scale of its weights is negative or not finite")
        if weights.type.dtype == "uint8" or (
            isinstance(self, FullyConnected) and is_quantized(data) and len(scales) == 1
        ):
            require_quantized(weights, "weight tensor")
        else:
            require(not any(weights.quantization.zero_points), "its weights have a zero point other than 0")

    def rounding(self, node: Node) -> Rounding:
        return self.rounding_of(is_wide=node.inputs[2].type.dtype == "int64")

    def output_stage(self, node: Node) -> OutputStage:
        data, weights, _ = node.inputs
        factors = np.broadcast_to(_factors(data, weights, node.output), self.channels(weights)).tolist()
        stage = OutputStage.of(factors, node.output, self.activation, self.rounding(node))
        return replace(stage, fractions=np.array(self.bias_fractions)) if self.bias_fractions else stage

    @np.errstate(all="ignore")
    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        data, weights, _ = node.inputs
        # float64 holds integer accumulators exactly, and multiplies much faster than int64.
        pixels, filters = (
            array.astype(np.float64) - (tensor.zero_point if is_quantized(tensor) else 0)
            for array, tensor in zip(values, (data, weights), strict=False)
        )
        accumulators = self._accumulate(self.window(node.inputs), pixels, self.arranged(filters))
        if is_quantized(data):
            results = self.output_stage(node).apply(accumulators.astype(np.int64) + values[2].ravel())
        else:
            accumulators *= weights.quantization.scales if is_quantized(weights) else 1
            results = activated(self.activation, (accumulators + values[2].ravel()).astype(np.float32))
        return (results.reshape(node.output.shape),)

    def _accumulate(self, window: Window, values: Array, filters: Array) -> Array:
        """The accumulators, as [output pixel, channel]."""
        channels, *_, depth = filters.shape
        groups = window.depth // depth
        data = np.zeros((window.batches, window.rows.size, window.columns.size, window.depth))
        filled = data[:, :: self.spread[0], :: self.spread[1]]
        filled[:] = values.reshape(filled.shape)
        grouped = filters.reshape(groups, channels // groups, *filters.shape[1:])
        accumulators = np.zeros((window.output_rows * window.columns.outputs, groups, channels // groups))
        for row, column, seen in window.taps(data, 0):
            weights, pixels = grouped[:, :, row, column], seen.reshape(-1, groups, depth)
            if depth == 1:
                accumulators += pixels * weights[:, :, 0]
            else:
                accumulators += (pixels.swapaxes(0, 1) @ weights.swapaxes(1, 2)).swapaxes(0, 1)
        return accumulators.reshape(-1, channels)

    def macs(self, node: Node) -> int:
        weights = node.inputs[1]
        return node.output.type.size * weights.type.size // self.channels(weights)


def _factors(data: Tensor, weights: Tensor, output: Tensor) -> list[float]:
    return [data.scale * scale / output.scale for scale in weights.quantization.scales]


@dataclass(frozen=True)
class Convolution(Weighted):
    weight_rank = 4

    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    padding: Padding = (0, 0, 0, 0)

    def window(self, inputs: Sequence[Tensor]) -> Window:
        self.channels(inputs[1])
        _, rows, columns, _ = inputs[1].shape
        return Window.over(inputs[0].shape, (rows, columns), self.stride, self.dilation, self.padding)


@dataclass(frozen=True)
class Conv2D(Convolution):
    """Weights are [output channel, row, column, input channel]. Fewer input channels than the data has make groups."""

    name = "CONV_2D"
    channel_axis = 0

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        window = self.window(inputs)
        channels, _, _, depth = inputs[1].shape
        require(
            window.depth >= depth and window.depth % depth == 0 and channels % (window.depth // depth) == 0,
            f"its weights {list(inputs[1].shape)} do not fit an input of {window.depth} channels",
        )
        return (window.output_shape(channels),)

    def arranged(self, weights: Array) -> Array:
        return weights


@dataclass(frozen=True)
class DepthwiseConv2D(Convolution):
    """Weights are [1, row, column, output channel]. Each input channel feeds equally many outputs in a row."""

    name = "DEPTHWISE_CONV_2D"
    channel_axis = 3

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        window = self.window(inputs)
        one, _, _, channels = inputs[1].shape
        require(
            one == 1 and window.depth > 0 and channels % window.depth == 0,
            f"its weights {list(inputs[1].shape)} do not fit an input of {window.depth} channels",
        )
        return (window.output_shape(channels),)

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        super().check_types(inputs, outputs)
        data, _, bias = inputs  # no runtime defines int16 with 32-bit accumulators
        require(data.type.dtype != "int16" or bias.type.dtype == "int64", "with an int16 input its bias must be int64")

    def arranged(self, weights: Array) -> Array:
        return weights.transpose(3, 1, 2, 0)

    def is_channelwise(self, node: Node) -> bool:
        return node.inputs[0].shape[-1] == node.output.shape[-1]


@dataclass(frozen=True)
class FullyConnected(Weighted):
    """Weights are [output channel, input channel]. The data is cut into vectors of that many inputs."""

    name = "FULLY_CONNECTED"
    weight_rank = 2
    channel_axis = 0

    keep_dims: bool = False

    def window(self, inputs: Sequence[Tensor]) -> Window:
        depth = inputs[1].shape[1]
        return Window(1, Axis(inputs[0].type.size // depth), Axis(1), depth)

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        channels, shape = self.channels(inputs[1]), inputs[0].shape
        depth = inputs[1].shape[1]
        require(
            shape[-1:] == (depth,) if self.keep_dims else math.prod(shape) % depth == 0,
            f"its input {list(shape)} is not made of vectors of {depth}",
        )
        return ((*shape[:-1], channels) if self.keep_dims else (math.prod(shape) // depth, channels),)

    def arranged(self, weights: Array) -> Array:
        return weights[:, None, None, :]

    def rounding(self, node: Node) -> Rounding:
        """uint8 follows LiteRT, which rounds once there."""
        return "once" if node.output.type.dtype == "uint8" and not self.rounds_once else super().rounding(node)
