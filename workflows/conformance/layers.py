"""Seeded random operators, with scales chosen so that the outputs use their range."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from microkiln.compiler import ops
from microkiln.compiler.ir.graph import InvalidNode, Node
from microkiln.compiler.ir.tensor import Quantization, Shape, Tensor, TensorType
from microkiln.compiler.ir.verifier import verify_node
from microkiln.compiler.ops.convolution import Weighted
from microkiln.compiler.ops.fixed_point import FRACTION_BITS
from microkiln.compiler.ops.pooling import Pool
from microkiln.compiler.ops.quantized import Activation, Rounded, is_quantized
from microkiln.compiler.ops.window import Axis, Padding, Pair

T = TypeVar("T")
ACTIVATIONS: list[Activation] = ["none", "relu", "relu", "relu6", "relu_n1_to_1"]


class RandomLayers:
    """Each method makes one node with inputs of its own. Whatever is not given is drawn."""

    def __init__(self, seed: int | Sequence[int]) -> None:
        self.generator = np.random.default_rng(seed)

    def pick(self, *choices: T) -> T:
        return choices[int(self.generator.integers(len(choices)))]

    def between(self, low: int, high: int) -> int:
        return int(self.generator.integers(low, high + 1))

    def zero_point(self) -> int:
        return self.pick(-128, -128, 0, 127, self.between(-128, 127), self.between(-128, 127))

    def tensor(
        self, shape: Sequence[int], scale: float | None = None, zero_point: int | None = None, dtype: str = "int8"
    ) -> Tensor:
        scale = 2 ** self.generator.uniform(-7, -2) if scale is None else scale
        quantization = Quantization.per_tensor(scale, self.zero_point() if zero_point is None else zero_point)
        return Tensor("tensor", TensorType(dtype, tuple(shape), quantization))

    def either_rounding(self, node: Node) -> Node:
        return self.rounded_once(node) if isinstance(node.op, Rounded) and self.pick(True, False) else node

    def rounded_once(self, node: Node, *, keep_scale: bool = False) -> Node:
        """Makes the node round once if it can. It may then also get any output scale, or fractions of a bias."""
        if not (isinstance(node.op, Rounded) and is_quantized(node.output)):
            return node
        op, output = replace(node.op, rounds_once=True), node.output
        plain = unusual = replace(node, op=op)
        if isinstance(op, Weighted):
            fractions = self.generator.integers(2**FRACTION_BITS, size=output.shape[-1])
            unusual = replace(node, op=replace(op, bias_fractions=tuple(fractions.tolist())))
        elif isinstance(op, ops.AveragePool2D | ops.ResizeBilinear | ops.Softmax) and not keep_scale:
            zero_point = {"int8": self.zero_point(), "uint8": self.zero_point() + 128}.get(output.type.dtype, 0)
            scale = output.scale * 2 ** self.generator.uniform(-3, 1)
            unusual = replace(plain, outputs=(self.tensor(output.shape, scale, zero_point, output.type.dtype),))
        for choice in self.pick([unusual, plain], [plain]):
            with suppress(InvalidNode):
                verify_node(choice)
                return choice
        return node

    def channels(self) -> int:
        return self.pick(1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 16, 17, 24, 33)

    def geometry(
        self,
        *,
        taps: Pair | None = None,
        stride: Pair | None = None,
        dilation: Pair | None = None,
        size: Sequence[int] | None = None,
        same: bool | None = None,
    ) -> tuple[Sequence[int], Pair, Pair, Pair, Padding]:
        """The input's height and width, and the operator's window attributes."""
        taps = taps or self.pick((1, 1), (3, 3), (self.between(1, 5), self.between(1, 6)))
        stride = stride or self.pick((1, 1), (2, 2), (self.between(1, 3), self.between(1, 4)))
        dilation = dilation or self.pick((1, 1), (1, 1), (self.between(1, 3), self.between(1, 3)))
        same = self.pick(True, True, False) if same is None else same
        axes = [Axis(1, *values) for values in zip(taps, stride, dilation, strict=True)]
        if not size and self.between(0, 5) == 0:  # a window over the whole input
            size = [axis.extent for axis in axes]
        size = size or [self.between(1, 9) + (0 if same else axis.extent - 1) for axis in axes]
        pads = [Axis(n, a.taps, a.stride, a.dilation).same_padding() for n, a in zip(size, axes, strict=True)]
        return size, taps, stride, dilation, (*pads[0], *pads[1]) if same else (0, 0, 0, 0)

    def weighted(
        self, op: Weighted, shape: Shape, weight_shape: Shape, *, style: str | None = None, data: Tensor | None = None
    ) -> Node:
        """`style` says how the scales are spread, which decides the kernels' requantisation."""
        style = style or self.pick("usual", "usual", "usual", "tensor", "spread", "large", "ties", "dead")
        channels = weight_shape[op.channel_axis]
        data = data or self.tensor(shape, scale=2.0**-4 if style == "ties" else None)
        limit = self.pick(1, 2) if style == "large" else self.pick(20, 127, 127)
        values = self.generator.integers(-limit - self.pick(0, 0, 1), limit + 1, weight_shape).astype(np.int8)
        spread = math.sqrt(values.size / channels) * limit * 43
        factors = 50 / spread * 2 ** self.generator.uniform(-1.5, 1.5, channels)
        biases = self.generator.normal(0, spread / 2, channels)
        if style == "spread":
            factors *= 2 ** self.generator.uniform(-12, 4, channels)
        elif style == "large":
            factors = 2 ** self.generator.uniform(-2, 2.5, channels)
        elif style == "ties":
            factors = np.exp2(np.round(np.log2(factors)))
        elif style == "dead":
            dead = self.generator.random(channels) < 0.4
            np.moveaxis(values, op.channel_axis, 0)[dead] = 0
            factors[dead], biases[dead] = 2 ** self.generator.uniform(-36, -23, dead.sum()), self.pick(2**30, -(2**30))
        output_scale = 2.0**-5 if style == "ties" else 2 ** self.generator.uniform(-7, -3)
        scales = (factors * output_scale / data.scale).astype(np.float32)[: 1 if style == "tensor" else None].tolist()
        quantization = Quantization(tuple(scales), (0,) * len(scales), op.channel_axis if len(scales) > 1 else None)
        if style != "dead":
            biases += data.zero_point * np.moveaxis(values, op.channel_axis, 0).reshape(channels, -1).sum(1)
        inputs = (
            data,
            Tensor.constant("weights", values, quantization),
            Tensor.constant("bias", biases.astype(np.int32)),
        )
        return Node(op, inputs, (self.tensor(op.output_shapes(inputs)[0], output_scale),))

    def convolution(
        self,
        *,
        depth: int | None = None,
        channels: int | None = None,
        groups: int | None = None,
        activation: Activation | None = None,
        style: str | None = None,
        **geometry: Any,
    ) -> Node:
        size, taps, stride, dilation, padding = self.geometry(**geometry)
        groups = groups or self.pick(*[1] * 9, 2, 3)
        depth, channels = depth or self.channels(), channels or self.channels()
        op = ops.Conv2D(activation or self.pick(*ACTIVATIONS), stride, dilation, padding)
        shape = self.pick(1, 1, 2), *size, depth * groups
        return self.weighted(op, shape, (channels * groups, *taps, depth), style=style)

    def depthwise(
        self,
        *,
        depth: int | None = None,
        multiplier: int | None = None,
        activation: Activation | None = None,
        style: str | None = None,
        **geometry: Any,
    ) -> Node:
        size, taps, stride, dilation, padding = self.geometry(**geometry)
        depth, multiplier = depth or self.channels(), multiplier or self.pick(1, 1, 1, 2, 3)
        op = ops.DepthwiseConv2D(activation or self.pick(*ACTIVATIONS), stride, dilation, padding)
        return self.weighted(op, (self.pick(1, 1, 2), *size, depth), (1, *taps, depth * multiplier), style=style)

    def depthwise_3x3(self) -> Node:
        stride, same = self.pick((1, 1), (2, 2), (1, 2), (2, 1)), self.pick(True, True, False)
        size = [n + (0 if same else 2) for n in (self.between(1, 5), self.pick(1, 2, 3, 5, self.between(6, 60)))]
        activation: Activation = self.pick("relu", "relu6")
        return self.depthwise(
            taps=(3, 3), stride=stride, dilation=(1, 1), size=size, same=same, multiplier=1, activation=activation
        )

    def dense(
        self,
        *,
        depth: int | None = None,
        channels: int | None = None,
        vectors: int | None = None,
        activation: Activation | None = None,
        style: str | None = None,
    ) -> Node:
        depth = depth or self.pick(self.between(1, 12), self.between(13, 200))
        op = ops.FullyConnected(activation or self.pick(*ACTIVATIONS), keep_dims=self.pick(False, True))
        shape = 1, vectors or self.pick(1, 1, 1, 2, 5), depth
        return self.weighted(op, shape, (channels or self.channels(), depth), style=style)

    def pool(self, kind: type[Pool] | None = None, *, depth: int | None = None, **geometry: Any) -> Node:
        size, taps, stride, _, padding = self.geometry(dilation=(1, 1), **geometry)
        op = (kind or self.pick(ops.AveragePool2D, ops.MaxPool2D))(taps, stride, padding, self.pick(*ACTIVATIONS))
        data = self.tensor((self.pick(1, 1, 2), *size, depth or self.channels()))
        return Node(op, (data,), (self.tensor(op.output_shapes([data])[0], data.scale, data.zero_point),))

    def add(self) -> Node:
        shape = [self.between(1, 7) for _ in range(self.pick(0, 1, 2, 3, 4, 4, 4, 5))]
        shapes = [shape, shape]
        if self.pick(False, False, True):
            shapes = [[self.pick(n, n, 1) for n in shape[self.between(0, len(shape)) * cut :]] for cut in (0, 1)]
        first, second = (self.tensor(shape) for shape in shapes[:: self.pick(1, -1)])
        kind = self.pick("two", "two", "two", "constant", "same", "ties")
        if kind == "constant":
            values = self.generator.integers(-128, 128, second.shape).astype(np.int8)
            second = Tensor("constant", second.type, values)
        elif kind == "same":
            second = first
        elif kind == "ties":
            first, second = (self.tensor(tensor.shape, 2.0 ** self.between(-5, -4)) for tensor in (first, second))
        op = ops.Add(self.pick(*ACTIVATIONS))
        scale = 2.0**-3 if kind == "ties" else (first.scale + second.scale) * 2 ** self.pick(-1, 0, 0.3, 5.5)
        return Node(op, (first, second), (self.tensor(op.output_shapes([first, second])[0], scale),))

    def softmax(self, *, classes: int | None = None) -> Node:
        shape = [self.between(1, 3) for _ in range(self.between(0, 3))] + [classes or self.pick(1, 2, 10, 37, 300)]
        data = self.tensor(shape, 2 ** self.generator.uniform(-9, 1))
        bits = 8 if classes else self.pick(8, 8, 16)
        output = self.tensor(shape, 2.0**-bits, -(2 ** (bits - 1)), f"int{bits}")
        return Node(ops.Softmax(self.pick(1.0, 1.0, 0.5, 3.0)), (data,), (output,))
