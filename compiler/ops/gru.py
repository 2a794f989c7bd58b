"""GRU, which ONNX has and TensorFlow Lite does not."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from microkiln.compiler.ir.graph import Node, Operator
from microkiln.compiler.ir.tensor import Array, Shape, Tensor
from microkiln.compiler.ops.checks import require, require_dtype


@dataclass(frozen=True)
class Gru(Operator):
    """From the data, hidden state, weights, recurrent weights, bias and recurrent bias, to the sequence and state.

    The data is [time, batch, depth]. Weights are [gate, unit, input] for the update, reset and candidate gates.
    """

    name = "GRU"
    arity = 6
    dtypes = ("float32",)
    is_recurrent = True

    reset_after: bool = False  # whether the reset gate scales the recurrent product, not the state that enters it

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        data, units = inputs[0].shape, inputs[4].type.size // 3
        require(len(data) == 3, f"its input {list(data)} does not have 3 dimensions")
        wanted = [(data[1], units), (3, units, data[2]), (3, units, units), (3, units), (3, units)]
        fits = [tensor.shape for tensor in inputs[1:]] == wanted
        require(fits, f"its state, weights and biases do not fit {units} units on an input {list(data)}")
        return (*data[:2], units), wanted[0]

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        for tensor in (*inputs, *outputs):
            require_dtype(tensor, "input or output", self.dtypes)
        require(all(tensor.is_constant for tensor in inputs[2:]), "its weights and biases are not constant")

    @np.errstate(all="ignore")
    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        data, hidden, weights, recurrent, bias, recurrent_bias = (each.astype(np.float64) for each in values)
        sequence = []
        for vectors in data:
            accumulators = vectors @ weights.swapaxes(1, 2) + bias[:, None]
            carried = hidden @ recurrent.swapaxes(1, 2) + recurrent_bias[:, None]
            update, reset = 1 / (1 + np.exp(-(accumulators + carried)[:2]))
            past = reset * carried[2] if self.reset_after else (reset * hidden) @ recurrent[2].T + recurrent_bias[2]
            hidden = (1 - update) * np.tanh(accumulators[2] + past) + update * hidden
            sequence.append(hidden)
        return np.array(sequence, np.float32), hidden.astype(np.float32)

    def macs(self, node: Node) -> int:
        data, _, weights, recurrent, *_ = node.inputs
        return math.prod(data.shape[:2]) * (weights.type.size + recurrent.type.size)

    def float_error(self, node: Node, values: Sequence[Array], magnitudes: Sequence[Array]) -> Sequence[Array]:
        return [8 * (1 + each) for each in magnitudes]
