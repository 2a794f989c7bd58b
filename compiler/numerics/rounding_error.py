"""The error that each operator's float arithmetic can have, and a reference that commits it at random.

Another runtime is *foreign*. Its curves are right only to an absolute error, and it rounds the input of a hybrid
layer to 8 bits.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from microkiln.compiler import ops
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Array, Quantization, Tensor
from microkiln.compiler.ops.binary import Extremum
from microkiln.compiler.ops.control import Control
from microkiln.compiler.ops.convolution import Weighted
from microkiln.compiler.ops.indexing import Indexed
from microkiln.compiler.ops.lstm import gate_scales
from microkiln.compiler.ops.movement import Movement
from microkiln.compiler.ops.quantized import Rounded, activated, is_quantized
from microkiln.compiler.ops.rearrange import Rearrangement
from microkiln.compiler.ops.reductions import ReduceExtremum
from microkiln.compiler.ops.resize import Sampling
from microkiln.compiler.ops.signal.fourier import Fourier
from microkiln.compiler.reference import Evaluator, by_reference

UNIT = 2.0**-24  # the relative error of one rounding to float32
_EXAGGERATION = 2  # of every error, so that a trial crosses each threshold that real rounding could
_POW_ERROR = 2e-5
_TIE = 2**-11  # of a result
_DEVIATIONS = 5  # of a hybrid layer's error

_EXACT = (
    *(Movement, Rearrangement, Sampling, Indexed, ops.DynamicUpdateSlice, ops.SelectV2, ops.TopkV2, ops.Cast),
    *(Extremum, ReduceExtremum, ops.MaxPool2D, ops.Relu, ops.Relu6, ops.ReluN1To1, ops.Relu0To1, ops.Dequantize),
    *(ops.Abs, ops.Neg, ops.Floor, ops.Ceil, ops.Round, ops.FloorMod),
)
_SUMS = Weighted, ops.BatchMatmul, ops.Svdf, ops.Sum, ops.Cumsum, ops.AddN, ops.AveragePool2D, ops.ResizeBilinear
_RECURRENT = ops.UnidirectionalSequenceLstm, ops.Gru
_GATED = ops.Gelu, ops.HardSwish  # the input, times a gate that has an absolute error
_CURVES = ops.Logistic, ops.Tanh, ops.Elu, ops.Log
_ONNX_HYBRIDS = ("MatMulInteger", "ConvInteger", "DynamicQuantize")


def is_inexact(node: Node) -> bool:
    """Whether right code may give other floats than the reference, from the same inputs."""
    if isinstance(node.op, Control):
        return any(is_inexact(inner) for graph in node.op.graphs for inner in graph.nodes)
    return not (node.op.is_view or isinstance(node.op, _EXACT)) and any(map(is_float, node.outputs))


def is_hybrid(node: Node) -> bool:
    if isinstance(node.op, Control):
        return any(is_hybrid(inner) for graph in node.op.graphs for inner in graph.nodes)
    if isinstance(node.op, ops.Svdf):
        return is_float(node.inputs[0]) and node.inputs[2].type.quantization is not None
    weighs_floats = isinstance(node.op, (Weighted, ops.BatchMatmul, *_RECURRENT)) and is_float(node.inputs[0])
    return weighs_floats and (any(map(is_quantized, node.inputs)) or _is_dynamic_onnx(node))


def is_float(tensor: Tensor) -> bool:
    return tensor.type.dtype == "float32"


def has_inner_rounding(node: Node, is_foreign: bool) -> bool:
    """Whether `rounding_errors` leaves out a part of its error, which only `Perturbed` shows."""
    return (isinstance(node.op, (Control, *_RECURRENT)) and is_inexact(node)) or (is_foreign and is_hybrid(node))


@np.errstate(all="ignore")
def rounding_errors(node: Node, values: Sequence[Array], results: Sequence[Array], is_foreign: bool) -> list[Array]:
    """For each value of each result, a generous estimate of the error that right code can have."""
    if not is_inexact(node) or isinstance(node.op, Control):
        return [np.zeros(each.shape) for each in results]
    sizes = [np.abs(each, dtype=np.float64) for each in results]
    return [np.nan_to_num(_EXAGGERATION * UNIT * each, posinf=0) for each in _in_units(node, values, sizes, is_foreign)]


def near_ties(node: Node, values: Sequence[Array]) -> Array:
    """Where a quantised layer's real result is so nearly half-way that float32 arithmetic may round it either way."""
    assert isinstance(node.op, Rounded)
    op, output, results = replace(node.op, rounds_once=True), node.output, list[Array]()
    for factor in (1 - _TIE, 1 + _TIE):
        quantization = Quantization.per_tensor(output.scale * factor, output.zero_point)
        nudged = Tensor(output.name, replace(output.type, quantization=quantization))
        results += by_reference(Node(op, node.inputs, (nudged,)), values)
    return np.asarray(results[0] != results[1])


@np.errstate(all="ignore")
def hybrid_error(node: Node, values: Sequence[Array]) -> Array:
    """What a foreign runtime adds to a convolution or a dense layer by rounding each of its inputs."""
    data, weights, bias = node.inputs
    squares = Tensor.constant(weights.name, np.square(values[1], dtype=np.float32))
    counted = [(values[0] != 0).astype(np.float32), squares.values, np.zeros_like(values[2])]
    (totals,) = by_reference(replace(_linear(node), inputs=(data, squares, bias)), counted)
    scales = weights.quantization.scales if is_quantized(weights) else 1
    return np.asarray(_DEVIATIONS * _input_step(node, values[0]) * np.sqrt(totals / 12) * scales)


def _input_step(node: Node, data: Array) -> float:
    """ONNX rounds with a zero point, and LiteRT does so in a convolution that has a scale for each channel."""
    low, high = float(data.min(initial=0)), float(data.max(initial=0))
    is_convolution = isinstance(node.op, Weighted) and not isinstance(node.op, ops.FullyConnected)
    has_zero_point = _is_dynamic_onnx(node) or (is_convolution and len(node.inputs[1].quantization.scales) > 1)
    return (high - low) / 255 if has_zero_point else max(high, -low) / 127


def _in_units(node: Node, values: Sequence[Array], sizes: Sequence[Array], is_foreign: bool) -> Sequence[Array]:
    op, size = node.op, sizes[0]
    if isinstance(op, _SUMS):
        # Errors of either sign grow with the root of the count. Equal terms may all be rounded the same way.
        terms, totals = _terms(node), by_reference(_linear(node), [np.abs(each, dtype=np.float32) for each in values])
        pairs = zip(map(np.nan_to_num, totals), sizes, strict=True)
        return [(2 + math.sqrt(terms)) * total.astype(np.float64) + terms / 8 * own for total, own in pairs]
    if isinstance(op, _RECURRENT):
        return [8 * (1 + each) for each in sizes]
    if isinstance(op, ops.DetectionPostProcess):  # a corner is a difference, and the other outputs are copies
        return [4 * size.max(-1, keepdims=True) * np.ones(size.shape), *map(np.zeros_like, sizes[1:])]
    if isinstance(op, Fourier):  # every value is made of the whole frame
        return [2 * math.log2(op.fft_length) * np.sqrt(np.square(size).mean(-1, keepdims=True)) + 2 * size]
    if isinstance(op, ops.Softmax | ops.LogSoftmax):
        exponents = (values[0].max(-1, keepdims=True) - values[0]) * getattr(op, "beta", 1)
        error = 4 + size.shape[-1] / 4 + exponents
        return [error * size if isinstance(op, ops.Softmax) else error]
    if isinstance(op, _GATED):
        return [4 * (size + np.abs(values[0]))]
    if isinstance(op, ops.Sin | ops.Cos) or (is_foreign and isinstance(op, _CURVES)):
        return [4 * (size + 1)]
    if isinstance(op, ops.Pow):
        return [_POW_ERROR / UNIT * size]
    if isinstance(op, ops.Add | ops.Sub | ops.Mul):
        return [2 * size]
    return [(4 + _terms(node) / 4) * each for each in sizes]


def _terms(node: Node) -> int:
    """How many values each result is made of."""
    if isinstance(node.op, ops.Cumsum):
        return node.output.shape[node.op.axis]
    if isinstance(node.op, ops.L2Normalization):
        return node.output.shape[-1]
    if isinstance(node.op, ops.ResizeBilinear):
        return 4 * max(node.inputs[0].shape[1:3])  # since its weights are differences of positions
    return (node.op.macs(node) or node.op.work(node)) // node.outputs[0].type.size


def _linear(node: Node) -> Node:
    return replace(node, op=replace(node.op, **dict.fromkeys(vars(node.op).keys() & {"activation"}, "none")))


def _is_dynamic_onnx(node: Node) -> bool:
    return any(name in source.name for source in node.span for name in _ONNX_HYBRIDS)


class Perturbed:
    """An evaluator that adds each operator's error with random signs, as in Monte Carlo arithmetic.

    Each odd `trial` has the opposite signs of the one before it, so that the two straddle any step.
    """

    def __init__(self, trial: int, is_foreign: bool, exact: Evaluator = by_reference) -> None:
        self._exact = exact  # for the operators that have no error
        self._generator, self._sign, self._is_foreign = np.random.default_rng(trial // 2), (-1) ** trial, is_foreign

    @np.errstate(all="ignore")
    def __call__(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        if isinstance(node.op, Control):
            return node.op.run(node, values, self)
        if not is_inexact(node):
            return self._exact(node, values)
        rounds_input = self._is_foreign and is_hybrid(node)
        if isinstance(node.op, _RECURRENT):
            node = self._with_other_weights(node, rounds_input)
            values = [t.values if t.is_constant else each for t, each in zip(node.inputs, values, strict=True)]
        elif rounds_input:
            values = [self._in_8_bits(node, values[0]), *values[1:]]
        results = by_reference(_linear(node), values)
        errors = rounding_errors(node, values, results, self._is_foreign)
        first, *others = (self._moved(*pair) for pair in zip(results, errors, strict=True))
        return np.asarray(activated(vars(node.op).get("activation", "none"), first)), *others

    def _moved(self, values: Array, errors: Array) -> Array:
        signs = self._sign * (2 * self._generator.integers(0, 2, values.shape, np.int8) - 1)
        return np.asarray(values + signs * errors, np.float32)

    def _in_8_bits(self, node: Node, data: Array) -> Array:
        """With a step near the runtime's own, so that equal values still get equal errors."""
        step = _input_step(node, data) * (1 + self._sign * self._generator.uniform(-0.15, 0.15))
        errors = np.rint(data / step) * step - data if 0 < step < np.inf else 0
        return np.asarray(data + _EXAGGERATION * errors, np.float32)

    def _with_other_weights(self, node: Node, rounds_input: bool) -> Node:
        """A relative error in each weight stands for the error of the sums, at every step of the sequence."""

        def moved(weights: Tensor) -> Tensor:
            reals = weights.values * (gate_scales(weights)[:, None, None] if is_quantized(weights) else 1)
            error = _EXAGGERATION * (1 / 128 if rounds_input else UNIT * (4 + weights.shape[-1]))
            return Tensor.constant(weights.name, self._moved(reals, error * reals))

        return replace(node, inputs=tuple(moved(t) if t.is_constant and len(t.shape) == 3 else t for t in node.inputs))
