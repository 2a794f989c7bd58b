"""UNIDIRECTIONAL_SEQUENCE_LSTM in float32, in integers, and with int8 weights on float32 values (hybrid)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from microkiln.compiler.ir.graph import Node, Operator
from microkiln.compiler.ir.tensor import Array, Quantization, Shape, Tensor, TensorType
from microkiln.compiler.ops.checks import require, require_alike, require_dtype, require_factor
from microkiln.compiler.ops.curves import Logistic, Tanh
from microkiln.compiler.ops.fixed_point import Multipliers, saturate16
from microkiln.compiler.ops.quantized import OutputStage

GATES = ("input", "forget", "cell", "output")
GATE_POWER = -12  # the scale of an integer gate's argument is 2 to this
_CURVE_SCALE = 2**-15
_CURVE_STEPS = 64  # what the five curves of a unit cost, in multiplications


@dataclass(frozen=True)
class UnidirectionalSequenceLstm(Operator):
    """From the data, hidden state, cell, weights, recurrent weights and bias, to the sequence, hidden state and cell.

    The data is [batch, time, depth], and each state has `units` values for each batch. Weights are
    [gate, unit, input] with a scale for each of the `GATES`, and the bias is [gate, unit].
    """

    name = "UNIDIRECTIONAL_SEQUENCE_LSTM"
    arity = 6
    dtypes = ("int8", "int16", "float32")
    is_recurrent = True

    time_major: bool = False  # the data and the sequence have time first
    cell_clip: float = 0.0  # where above 0, the bound on the cell's magnitude

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        data, hidden, cell, weights, recurrent, bias = inputs
        require(len(data.shape) == 3, f"its input {list(data.shape)} does not have 3 dimensions")
        batches, gates, units = data.shape[self.time_major], len(GATES), bias.type.size // len(GATES)
        require(
            (weights.shape, recurrent.shape, bias.shape)
            == ((gates, units, data.shape[2]), (gates, units, units), (gates, units)),
            f"its weights and biases do not fit {units} units on an input {list(data.shape)}",
        )
        for state in (hidden, cell):
            require(
                state.type.size == batches * units,
                f"its state {list(state.shape)} does not hold {units} units for a batch of {batches}",
            )
        return (*data.shape[:2], units), hidden.shape, cell.shape

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        data, hidden, cell, weights, recurrent, bias = inputs
        require_dtype(data, "input", self.dtypes)
        dtype = data.type.dtype
        require(all(each.is_constant for each in inputs[3:]), "its weights and biases are not constant")
        require_dtype(weights, "weight tensor", ("float32", "int8") if dtype == "float32" else ("int8",))
        require_dtype(recurrent, "recurrent weight tensor", (weights.type.dtype,))
        require_dtype(bias, "bias", ({"int8": "int32", "int16": "int64"}.get(dtype, dtype),))
        require_dtype(hidden, "hidden state", (dtype,))
        require_dtype(outputs[0], "output", (dtype,))
        require_dtype(cell, "cell", ("float32" if dtype == "float32" else "int16",))
        require((outputs[1].type, outputs[2].type) == (hidden.type, cell.type), "it changes the types of its states")
        for matrix in (weights, recurrent) if weights.type.dtype == "int8" else ():
            given = matrix.type.quantization
            require(given and (len(given.scales), given.axis) == (len(GATES), 0), "its gates do not have a scale each")
            require(not any(matrix.quantization.zero_points), "its weights have a zero point other than 0")
        if dtype != "float32":
            _check_scales(inputs)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        data = values[0] if self.time_major else values[0].swapaxes(0, 1)
        hidden, cell = (state.reshape(data.shape[1], -1) for state in values[1:3])
        step = self._float_step if data.dtype == np.float32 else self._integer_step
        sequence = []
        for vectors in data:
            hidden, cell = step(node, vectors, hidden, cell)
            sequence.append(hidden)
        stacked = np.stack(sequence, 0 if self.time_major else 1)
        return stacked, hidden.reshape(values[1].shape), cell.reshape(values[2].shape)

    def macs(self, node: Node) -> int:
        data, _, _, weights, recurrent, _ = node.inputs
        return math.prod(data.shape[:2]) * (weights.type.size + recurrent.type.size)

    def work(self, node: Node) -> int:
        return super().work(node) + _CURVE_STEPS * node.outputs[0].type.size

    def cell_range(self, cell: Tensor) -> tuple[int, int]:
        """The lowest and highest value of an integer cell."""
        bound = int(min(self.cell_clip / cell.scale, 2**15 - 1)) if self.cell_clip > 0 else None
        return (-(2**15), 2**15 - 1) if bound is None else (-bound, bound)

    def _float_step(self, node: Node, vectors: Array, hidden: Array, cell: Array) -> tuple[Array, Array]:
        weights, recurrent, bias = node.inputs[3:]
        accumulators = bias.values[:, None] + _weighed(vectors, weights) + _weighed(hidden, recurrent)
        with np.errstate(over="ignore"):
            admitted, kept, _, shown = 1 / (1 + np.exp(-accumulators))
        cell = kept * cell + admitted * np.tanh(accumulators[2])
        cell = cell.clip(-self.cell_clip, self.cell_clip) if self.cell_clip > 0 else cell
        return shown * np.tanh(cell), cell

    def _integer_step(self, node: Node, vectors: Array, hidden: Array, cell: Array) -> tuple[Array, Array]:
        data, hidden_tensor, cell_tensor, weights, recurrent, bias = node.inputs
        arguments = _scaled(vectors, data, weights, bias.values) + _scaled(hidden, hidden_tensor, recurrent, 0)
        arguments = saturate16(arguments)
        admitted, kept, _, shown = _curve(Logistic(), arguments, GATE_POWER)
        keeping, admitting, showing = product_stages(hidden_tensor, cell_tensor)
        candidate = _curve(Tanh(), arguments[2], GATE_POWER)
        cell = keeping.apply(kept * cell).astype(np.int64) + admitting.apply(admitted * candidate)
        cell = cell.clip(*self.cell_range(cell_tensor)).astype(np.int16)
        return showing.apply(shown * _curve(Tanh(), cell, cell_power(cell_tensor))), cell

    def float_error(self, node: Node, values: Sequence[Array], magnitudes: Sequence[Array]) -> Sequence[Array]:
        return [8 * (1 + each) for each in magnitudes]


def gate_scales(weights: Tensor) -> Array:
    return np.array(weights.quantization.scales if weights.type.dtype == "int8" else [1] * len(GATES), np.float32)


def gate_multipliers(vectors: Tensor, weights: Tensor) -> Multipliers:
    return Multipliers.of(_gate_factors(vectors, weights))


def product_stages(hidden: Tensor, cell: Tensor) -> tuple[OutputStage, ...]:
    """These requantise the products with the forget, input and output gates."""
    factors = _CURVE_SCALE, _CURVE_SCALE**2 / cell.scale, _CURVE_SCALE**2 / hidden.scale
    return tuple(OutputStage.of([factor], to) for factor, to in zip(factors, (cell, cell, hidden), strict=True))


def cell_power(cell: Tensor) -> int:
    return round(math.log2(cell.scale))


def _check_scales(inputs: Sequence[Tensor]) -> None:
    data, hidden, cell, weights, recurrent, bias = inputs
    require_alike({"input": data, "hidden state": hidden})
    require_alike({"cell": cell})
    require(hidden.scale and cell.scale, "a state of it has the scale 0")
    require(-24 <= cell_power(cell) <= 0, f"its cell's scale {cell.scale:g} is outside 2^-24 to 1")
    require_factor(_CURVE_SCALE**2 / hidden.scale)
    for factor in (*_gate_factors(data, weights), *_gate_factors(hidden, recurrent)):
        require_factor(factor, 7 if bias.type.dtype == "int64" else 29)
    largest = np.abs(bias.values.astype(float)).max() + max(weights.shape[1:]) * 2**22
    require(bias.type.dtype == "int32" or largest < 2**47, "its accumulators could overflow 48 bits")
    require(bias.type.dtype == "int64" or max(weights.shape[1:]) < 2**16, "its accumulators could overflow 32 bits")


def _gate_factors(vectors: Tensor, weights: Tensor) -> list[float]:
    return [vectors.scale * scale / 2**GATE_POWER for scale in weights.quantization.scales]


def _weighed(vectors: Array, weights: Tensor) -> Array:
    """The vectors times the weights, as [gate, batch, unit]."""
    return np.asarray(vectors @ weights.values.swapaxes(1, 2).astype(np.float32) * gate_scales(weights)[:, None, None])


def _scaled(values: Array, vectors: Tensor, weights: Tensor, bias: Array | int) -> Array:
    """The gates' arguments from one matrix, as [gate, batch, unit]."""
    centred = values.astype(np.int64) - vectors.zero_point
    accumulators = np.einsum("bi,gui->bug", centred, weights.values) + np.transpose(bias)
    by = gate_multipliers(vectors, weights)
    return saturate16((by.apply_wide if vectors.type.dtype == "int16" else by.apply)(accumulators)).transpose(2, 0, 1)


def _curve(op: Logistic | Tanh, values: Array, power: int) -> Array:
    before, after = (
        Tensor("", TensorType("int16", values.shape, Quantization.per_tensor(scale, 0)))
        for scale in (2.0**power, _CURVE_SCALE)
    )
    return op.evaluate(Node(op, (before,), (after,)), [values.astype(np.int16)])[0].astype(np.int64)
