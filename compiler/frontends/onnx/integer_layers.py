"""The integer form of each float operator that computes new values. Where there is none, InvalidNode is raised."""

from collections.abc import Sequence

import numpy as np

from microkiln.compiler import ops
from microkiln.compiler.frontends.onnx.builder import Builder, scales_of
from microkiln.compiler.ir.graph import InvalidNode, Node
from microkiln.compiler.ir.tensor import Array, Quantization, Tensor
from microkiln.compiler.ops.binary import Prelu
from microkiln.compiler.ops.checks import require
from microkiln.compiler.ops.convolution import Weighted
from microkiln.compiler.ops.matmul import BatchMatmul
from microkiln.compiler.ops.reductions import Sum
from microkiln.compiler.ops.resize import ResizeBilinear

Format = tuple[str, Quantization]

_DIRECT = ops.Add, ops.Sub, ops.Mul, Prelu, Sum, BatchMatmul, ops.LeakyRelu, ops.Abs


def format_of(tensor: Tensor) -> Format:
    return tensor.type.dtype, tensor.quantization


def _shifted(given: Format, source: str, target: str, by: int) -> Format:
    dtype, quantization = given
    return (
        (target, Quantization(quantization.scales, (quantization.zero_points[0] + by,))) if dtype == source else given
    )


def signed(given: Format) -> Format:
    return _shifted(given, "uint8", "int8", -128)


def _unsigned(given: Format) -> Format:
    return _shifted(given, "int8", "uint8", 128)


def stored(values: Array, wanted: Format) -> Array:
    """As QuantizeLinear rounds."""
    limits, (scale,), (zero_point,) = np.iinfo(wanted[0]), wanted[1].scales, wanted[1].zero_points
    with np.errstate(all="ignore"):
        steps = np.rint(values.astype(np.float32) / np.float32(scale)) + zero_point
    return np.asarray(np.fmin(np.fmax(steps, limits.min), limits.max)).astype(limits.dtype)


def reals(values: Array, tensor: Tensor) -> Array:
    return np.asarray((values.astype(np.int64) - tensor.zero_point) * tensor.scale, np.float32)


class Integers(Builder):
    def __init__(self) -> None:
        super().__init__()
        self._others: dict[tuple[Tensor, Format], Tensor] = {}

    def requantized(self, tensor: Tensor, wanted: Format) -> Tensor:
        """A change between int8 and uint8 loses nothing, so the way back is the tensor itself."""
        given = format_of(tensor) if tensor.type.quantization else None
        if given == wanted:
            return tensor
        if (tensor, wanted) not in self._others:
            result = self._others[tensor, wanted] = self.apply(
                ops.Quantize(), tensor, dtype=wanted[0], quantization=wanted[1]
            )
            if given and signed(given) == signed(wanted):
                self._others[result, given] = tensor
        return self._others[tensor, wanted]

    def exactly(self, constant: Tensor, dtype: str) -> Tensor:
        """A float constant as integers, if it came from them with one scale, or is a single number."""
        given = constant.type.quantization
        require(len(set(given.scales)) == 1 if given else constant.type.size == 1, "its constant is not quantised")
        scale = given.scales[0] if given else float(np.abs(constant.values).max()) or 1.0
        steps, limits = _steps(constant.values, np.array(scale)), np.iinfo(dtype)
        low, high = min(int(steps.min()), 0), max(int(steps.max()), 0)
        require(high - low <= limits.max - limits.min, "its constant is too fine")
        zero_point = min(max(0, limits.min - low), limits.max - high)
        return self.constant(steps + zero_point, dtype, Quantization.per_tensor(scale, zero_point))

    def computed(self, node: Node, inputs: Sequence[Tensor], target: Format) -> Tensor:
        op, data = node.op, next(tensor for tensor in inputs if not tensor.is_constant)
        dtype = data.type.dtype
        if isinstance(op, Weighted):
            return self._weighted(op, inputs, target)
        if isinstance(op, _DIRECT):
            operands = [self._operand(node, each, data, target) if each.is_constant else each for each in inputs]
            return self.apply(op, *operands, dtype=target[0], quantization=target[1])
        if isinstance(op, ops.AveragePool2D) and format_of(data) != target and not any(op.padding):
            # Unlike a pool, a depthwise convolution changes the scale before it rounds.
            share, depth = 1 / (op.size[0] * op.size[1]), data.shape[3]
            weights = self.constant(
                self.filled((1, *op.size, depth), share).values, quantization=Quantization.per_tensor(share, 0)
            )
            return self._weighted(ops.DepthwiseConv2D(stride=op.stride), [data, weights, self.filled([depth])], target)
        if isinstance(op, ResizeBilinear):
            pairs = zip(op.places(data), op.places(node.inputs[0]), strict=True)
            if not all(np.allclose(fixed, real, rtol=0, atol=2**-9) for fixed, real in pairs):
                require(dtype == "int8", "its places are too far off in fixed point")
                data = self.requantized(data, _unsigned(format_of(data)))
        if isinstance(op, ResizeBilinear | ops.AveragePool2D):
            return self.requantized(self.apply(op, data), target)
        if isinstance(op, ops.Softmax | ops.Logistic | ops.Tanh):
            own = ("int16", 2**-15, 0) if dtype == "int16" else ("int8", 2**-8, -128)
            own = ("int16", 2**-16, -(2**15)) if dtype == "int8" and target[1].scales[0] < 2**-9 else own
            return self.requantized(
                self.apply(op, data, dtype=own[0], quantization=Quantization.per_tensor(*own[1:])), target
            )
        raise InvalidNode("it has no integer form")

    def _operand(self, node: Node, constant: Tensor, data: Tensor, target: Format) -> Tensor:
        """A constant that was never quantised is rounded, if that moves no result by more than half a step."""
        dtype = data.type.dtype
        if constant.type.quantization or constant.type.size == 1:
            return self.exactly(constant, dtype)
        scale = float(np.abs(constant.values).max()) / np.iinfo(dtype).max or 1.0
        largest = data.scale * (np.iinfo(dtype).max + 1 + abs(data.zero_point))
        gain = 1 if isinstance(node.op, ops.Add | ops.Sub) else np.inf if isinstance(node.op, BatchMatmul) else largest
        require(scale * gain <= target[1].scales[0], "its constant is too fine")
        wanted = dtype, Quantization.per_tensor(scale, 0)
        return self.constant(stored(constant.values, wanted), *wanted)

    def _weighted(self, op: Weighted, inputs: Sequence[Tensor], target: Format) -> Tensor:
        data, weights, bias = inputs
        require(bias.is_constant, "its bias is not constant")
        require(not data.is_constant, "its input is constant")
        scales = _filter_scales(op, weights)
        terms = np.rint(bias.values.ravel() / (data.scale * scales.ravel().astype(np.float64)))
        require(np.abs(terms).max() < (2**47 if data.type.dtype == "int16" else 2**31), "its bias is too large")
        bias = self.constant(terms, "int64" if data.type.dtype == "int16" else "int32")
        if _fits_int8(_steps(weights.values, scales)):
            return self.apply(op, data, symmetric(op, weights), bias, dtype=target[0], quantization=target[1])
        # Only the uint8 kernels take weights with a zero point.
        require((scales == weights.scale).all(), "its weights have a scale and a zero point for each channel")
        data, (dtype, quantization) = self.requantized(data, _unsigned(format_of(data))), _unsigned(target)
        result = self.apply(op, data, self.exactly(weights, "uint8"), bias, dtype=dtype, quantization=quantization)
        return self.requantized(result, target)


def symmetric(op: Weighted, weights: Tensor) -> Tensor:
    """Float weights as the int8 ones that they came from."""
    scales = _filter_scales(op, weights)
    steps, listed = _steps(weights.values, scales), tuple(scales.ravel().tolist())
    require(_fits_int8(steps), "its weights have a zero point")
    shared = Quantization(listed[:1], (0,))
    given = shared if len(set(listed)) == 1 else Quantization(listed, (0,) * len(listed), op.channel_axis)
    return Tensor.constant(weights.name, steps.astype(np.int8), given)


def _filter_scales(op: Weighted, weights: Tensor) -> Array:
    require(weights.is_constant and weights.type.quantization, "its weights are not quantised")
    others = tuple(axis for axis in range(len(weights.shape)) if axis != op.channel_axis)
    scales = scales_of(weights).max(others, keepdims=True)
    require(((scales_of(weights) == scales) | (weights.values == 0)).all(), "its filters have several scales")
    return np.asarray(np.where(scales > 0, scales, scales.max()))


def _fits_int8(steps: Array) -> bool:
    return bool(steps.min() >= -128 and steps.max() <= 127)


def _steps(values: Array, scales: Array) -> Array:
    with np.errstate(all="ignore"):
        steps: Array = values / scales.astype(np.float64)
        require((scales > 0).all() and (np.abs(steps - np.rint(steps)) < 0.01).all(), "its constant is not quantised")
    return np.asarray(np.rint(steps))
