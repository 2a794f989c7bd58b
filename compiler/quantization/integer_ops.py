"""The integer form of each float operator that computes new values. Where there is none, InvalidNode is raised."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import dropwhile
from typing import TypeVar

import numpy as np

from microkiln.compiler import ops
from microkiln.compiler.ir.graph import InvalidNode, Node, Operator
from microkiln.compiler.ir.tensor import Array, Quantization, Tensor, TensorType
from microkiln.compiler.ir.verifier import verify_node
from microkiln.compiler.ops.binary import Additive, Prelu
from microkiln.compiler.ops.builder import Builder, as_quantization
from microkiln.compiler.ops.checks import require
from microkiln.compiler.ops.convolution import Weighted
from microkiln.compiler.ops.lookup import Lookup
from microkiln.compiler.ops.matmul import BatchMatmul
from microkiln.compiler.ops.pointwise import Rescaling
from microkiln.compiler.ops.quantized import Rounded, is_quantized
from microkiln.compiler.ops.reductions import Sum
from microkiln.compiler.ops.resize import ResizeBilinear
from microkiln.compiler.quantization.biases import integer_bias
from microkiln.compiler.quantization.formats import Format, dequantized, format_of, quantized, signed, unsigned
from microkiln.compiler.quantization.weights import filter_scales, fits_int8, symmetric, whole_steps

TwoOperands = Additive | ops.Mul | Prelu | BatchMatmul
R = TypeVar("R", bound=Rounded)

_MAX_ADDEND = 64  # the largest ratio of an operand's scale to the output's at which a sum still rounds well
_MAX_CHANNELS = 4096  # limits the depthwise convolution for a float constant, which takes some 16 bytes a channel


def _once(op: R) -> R:
    return replace(op, rounds_once=True)


class IntegerBuilder(Builder):
    def __init__(self) -> None:
        super().__init__()
        self._requantized: dict[tuple[Tensor, Format], Tensor] = {}

    def into(self, target: Format, op: Operator, *inputs: Tensor) -> Tensor:
        return self.apply(op, *inputs, dtype=target[0], quantization=target[1])

    def requantized(self, tensor: Tensor, wanted: Format) -> Tensor:
        """Each conversion is made once. One between int8 and uint8 loses nothing, so its inverse needs no node."""
        given = format_of(tensor) if tensor.type.quantization else None
        if given == wanted:
            return tensor
        if (tensor, wanted) not in self._requantized:
            result = self._requantized[tensor, wanted] = self.rescaled(ops.Quantize(), tensor, wanted)
            if given and signed(given) == signed(wanted):
                self._requantized[result, given] = tensor
        return self._requantized[tensor, wanted]

    def rescaled(self, op: Rescaling, data: Tensor, target: Format) -> Tensor:
        """Picks the cheapest operator that rounds every value correctly. Only a table can round ties to even."""
        if not is_quantized(data):
            return self.into(target, _once(op), data)
        if data.type.dtype == "int16":
            keeps_steps = data.scale == target[1].scales[0] and not isinstance(op, ops.LeakyRelu)
            return self.into(target, op if keeps_steps else _once(op), data)
        values = np.arange(256) + np.iinfo(data.type.dtype).min
        wanted = quantized(op.real(dequantized(values, data)), target)
        for choice in (op, _once(op)):
            node = Node(choice, (data,), (Tensor(self.name, TensorType(target[0], data.shape, target[1])),))
            with suppress(InvalidNode):
                verify_node(node)
                if np.array_equal(choice.table(node), wanted):
                    return self.into(target, choice, data)
        if data.type.dtype == target[0] == "int8":
            return self.into(target, Lookup(tuple(wanted.tolist())), data)
        return self.into(target, _once(op), data)

    def exactly(self, constant: Tensor, dtype: str) -> Tensor:
        """A float constant as integers, if it came from them with one scale, or is a single number."""
        given, limits = constant.type.quantization, np.iinfo(dtype)
        require(len(set(given.scales)) == 1 if given else constant.type.size == 1, "its constant is not quantised")
        scale = given.scales[0] if given else float(np.abs(constant.values).max()) / 2 ** (limits.bits - 2) or 1.0
        steps = whole_steps(constant.values, np.array(scale))
        low, high = min(int(steps.min()), 0), max(int(steps.max()), 0)
        require(high - low <= limits.max - limits.min, "its constant is too fine")
        zero_point = min(max(0, limits.min - low), limits.max - high)
        return self.constant(steps + zero_point, dtype, Quantization.per_tensor(scale, zero_point))

    def computed(self, node: Node, inputs: Sequence[Tensor], target: Format) -> Tensor:
        """The integer form of a float node, on integer activations and float constants."""
        op, data = node.op, next(tensor for tensor in inputs if not tensor.is_constant)
        if isinstance(op, Weighted):
            return self._weighted(op, inputs, target)
        if isinstance(op, ops.LeakyRelu | ops.Abs):
            return self.rescaled(op, data, target)
        if isinstance(op, Sum | ops.Softmax | ops.Logistic | ops.Tanh):
            return self.into(target, _once(op), data)
        if isinstance(op, TwoOperands):
            return self._binary(op, inputs, data, target)
        if isinstance(op, ops.AveragePool2D):
            return self._averaged(op, data, target)
        if isinstance(op, ResizeBilinear):
            is_exact = format_of(data) == target and all(map(np.array_equal, op.places(data), _once(op).places(data)))
            return self.into(target, op if is_exact else _once(op), data)
        raise InvalidNode("it has no integer form")

    def _averaged(self, op: ops.AveragePool2D, data: Tensor, target: Format) -> Tensor:
        if format_of(data) == target:  # its division rounds once already
            return self.apply(op, data)
        if any(op.padding):
            return self.into(target, _once(op), data)
        # A depthwise convolution is a single step on the NPU.
        share, depth = 1 / (op.size[0] * op.size[1]), data.shape[3]
        values = self.filled((1, *op.size, depth), share).values
        weights = self.constant(values, quantization=Quantization.per_tensor(share, 0))
        return self._weighted(ops.DepthwiseConv2D(stride=op.stride), [data, weights, self.filled([depth])], target)

    def _binary(self, op: TwoOperands, inputs: Sequence[Tensor], data: Tensor, target: Format) -> Tensor:
        try:
            operands = [self._operand(each, data.type.dtype) if each.is_constant else each for each in inputs]
        except InvalidNode:
            return self._with_floats(op, inputs, target)
        if not isinstance(op, Additive):
            return self.into(target, _once(op), *operands)
        # A sum keeps so many bits until its last rounding that it is as good as rounded once.
        require(max(each.scale for each in operands) <= _MAX_ADDEND * target[1].scales[0], "its result is too fine")
        return self.into(target, op, *operands)

    def _operand(self, constant: Tensor, dtype: str) -> Tensor:
        """A constant that was never quantised may still fit integers exactly, as a mask of zeros and ones does."""
        largest = float(np.abs(constant.values).max())
        if not constant.type.quantization and np.isin(np.abs(constant.values), (0, largest)).all():
            scale = largest / 2 ** (np.iinfo(dtype).bits - 2) or 1.0
            constant = self.constant(constant.values, quantization=Quantization.per_tensor(scale, 0))
        return self.exactly(constant, dtype)

    def _with_floats(self, op: TwoOperands, inputs: Sequence[Tensor], target: Format) -> Tensor:
        """An operand that no integers can hold becomes the scales or the biases of a depthwise convolution."""
        (data, constant), is_first = sorted(inputs, key=lambda each: each.is_constant), inputs[0].is_constant
        require(
            isinstance(op, Additive | ops.Mul) or (isinstance(op, Prelu) and not is_first), "it has no integer form"
        )
        require(op.output_shapes(inputs) == (data.shape,), "it broadcasts its input")
        own = tuple(dropwhile(lambda size: size == 1, constant.shape))
        channels = data.shape[len(data.shape) - len(own) :]
        require(math.prod(channels) <= _MAX_CHANNELS and np.isfinite(constant.values).all(), "its constant is too fine")
        values = np.broadcast_to(constant.values.reshape(own), channels).ravel()
        if isinstance(op, Additive):
            factor, terms = (op.sign, values) if is_first else (1, op.sign * values)
            return self._affine(data, np.full_like(values, factor), terms, target)
        if isinstance(op, ops.Mul):
            return self._affine(data, values, 0 * values, target)
        # PRELU is a positive part plus a negative part. One of the two is always 0, so their sum is exact.
        below = self.apply(ops.Minimum(), data, self.constant([data.zero_point], *format_of(data)))
        parts = self.rescaled(ops.Relu(), data, target), self._affine(below, values, 0 * values, target)
        return self.into(target, ops.Add(), *parts)

    def _affine(self, data: Tensor, factors: Array, terms: Array, target: Format) -> Tensor:
        is_image = len(data.shape) == 4 and data.shape[3] == factors.size
        image = data if is_image else self.reshape(data, (1, data.type.size // factors.size, 1, factors.size))
        values = factors.reshape(1, 1, 1, -1)
        weights = self.constant(values, quantization=as_quantization(np.abs(values) / 64))
        result = self._weighted(ops.DepthwiseConv2D(), [image, weights, self.constant(terms)], target)
        return self.reshape(result, data.shape)

    def _weighted(self, op: Weighted, inputs: Sequence[Tensor], target: Format) -> Tensor:
        data, weights, bias = inputs
        require(bias.is_constant, "its bias is not constant")
        require(not data.is_constant, "its input is constant")
        scales = filter_scales(op, weights)
        if fits_int8(whole_steps(weights.values, scales)):
            return self._biased(op, data, symmetric(op, weights), bias, target)
        # Only the uint8 kernels take weights with a zero point.
        require((scales == weights.scale).all(), "its weights have a scale and a zero point for each channel")
        data = self.requantized(data, unsigned(format_of(data)))
        return self.requantized(self._biased(op, data, self.exactly(weights, "uint8"), bias, unsigned(target)), target)

    def _biased(self, op: Weighted, data: Tensor, weights: Tensor, bias: Tensor, target: Format) -> Tensor:
        weights, terms, fractions = integer_bias(data, weights, bias.values.ravel(), target[1])
        op = replace(op, rounds_once=True, bias_fractions=fractions)
        return self.into(target, op, data, weights, self.constant(terms, terms.dtype.name))
