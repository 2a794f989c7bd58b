"""ONNX's LSTM, GRU and RNN. Their states are inputs and outputs of the node, so nothing lasts between runs."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from microkiln.compiler import ops
from microkiln.compiler.frontends.onnx.layers import dense
from microkiln.compiler.frontends.onnx.node import Converter, OnnxNode
from microkiln.compiler.ir.limits import OPERATORS
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.ops.builder import without_scales
from microkiln.compiler.ops.checks import require
from microkiln.compiler.ops.gru import Gru
from microkiln.compiler.ops.lstm import UnidirectionalSequenceLstm

# Runs one direction: takes its number, data and states, and returns its sequence and new states. Time is axis 0.
Direction = Callable[[OnnxNode, int, Tensor, Sequence[Tensor]], Sequence[Tensor]]


def _recurrent(run: Direction, state_count: int, call: OnnxNode) -> list[Tensor]:
    is_batch_first = bool(call.choice("layout", 0, 1))
    direction = call.choice("direction", "forward", "reverse", "bidirectional")
    data, (count, _, units) = call.move_axis(call.input(0), is_batch_first, 0), call.input(2).shape
    steps, batches, _ = data.shape
    require(count == 1 + (direction == "bidirectional"), f"it has weights for {count} directions")
    require(call.get("hidden_size", units) == units, f"its hidden_size is not the {units} of its weights")
    require(set(call.integers("sequence_lens", 4)) <= {steps}, "its sequences differ in length")
    require("clip" not in call.attributes, "it clips its gates")
    zeros = call.filled((count, batches, units))
    given = [call.optional(5 + n) for n in range(state_count)]
    states = [call.move_axis(state, is_batch_first, 0) if state else zeros for state in given]
    states = list(map(without_scales, states))
    results = []
    for number in range(count):
        order = range(steps)[:: -1 if number or direction == "reverse" else 1]
        own = [call.reshape(call.take(state, 0, range(number, number + 1)), (batches, units)) for state in states]
        sequence, *last = run(call, number, call.take(data, 0, order), own)
        sequence = call.reshape(call.take(sequence, 0, order), (steps, 1, batches, units))
        results.append([sequence, *(call.reshape(state, (1, batches, units)) for state in last)])
    sequence, *last = (call.join(parts, 0 if n else 1) for n, parts in enumerate(zip(*results, strict=True)))
    if is_batch_first:
        return [call.move_axis(sequence, 2, 0), *(call.move_axis(state, 1, 0) for state in last)]
    return [sequence, *last]


def _activations(call: OnnxNode, number: int, usual: Sequence[str]) -> list[str]:
    listed = call.get("activations", [*usual] * 2)
    return [name.lower() for name in listed[number * len(usual) :][: len(usual)]]


def _parameters(call: OnnxNode, number: int, gates: Sequence[int]) -> list[Tensor]:
    """The weights, the recurrent weights and their two biases, each with a first axis of the gates in that order."""
    require(all(each.is_constant for each in call.inputs[1:4] if each), "its weights and biases are not constant")
    units, bias = call.input(2).shape[2], call.optional(3)
    weights = [call.input(n).values[number].reshape(len(gates), units, -1) for n in (1, 2)]
    biases = bias.values[number].reshape(2, len(gates), units) if bias else np.zeros((2, len(gates), units))
    return [call.constant(values[list(gates)]) for values in (*weights, *biases)]


def _lstm(call: OnnxNode, number: int, data: Tensor, states: Sequence[Tensor]) -> Sequence[Tensor]:
    usual = ["sigmoid", "tanh", "tanh"]
    require(_activations(call, number, usual) == usual, "its activations are not Sigmoid, Tanh and Tanh")
    require(not call.array("peephole", 7).any(), "it has peepholes")
    require(not call.get("input_forget"), "it couples its input and forget gates")
    weights, recurrent, *biases = _parameters(call, number, (0, 2, 3, 1))
    op = UnidirectionalSequenceLstm(time_major=True)
    return call.apply_several(op, [data, *states, weights, recurrent, call.apply(ops.Add(), *biases)], ["float32"] * 3)


def _gru(call: OnnxNode, number: int, data: Tensor, states: Sequence[Tensor]) -> Sequence[Tensor]:
    usual = ["sigmoid", "tanh"]
    require(_activations(call, number, usual) == usual, "its activations are not Sigmoid and Tanh")
    inputs = [data, *states, *_parameters(call, number, range(3))]
    return call.apply_several(Gru(bool(call.get("linear_before_reset"))), inputs, ["float32"] * 2)


def _rnn(call: OnnxNode, number: int, data: Tensor, states: Sequence[Tensor]) -> Sequence[Tensor]:
    """A plain RNN has no operator of ours, so it is unrolled."""
    functions = {"tanh": ops.Tanh(), "relu": ops.Relu(), "sigmoid": ops.Logistic()}
    (name,), (hidden,), sequence = _activations(call, number, ["tanh"]), states, []
    require(name in functions, "its activation is not Tanh, Relu or Sigmoid")
    weights, recurrent, *biases = (call.reshape(each, each.shape[1:]) for each in _parameters(call, number, [0]))
    call.allowance.spend(OPERATORS, data.shape[0])
    projected = dense(call, data, weights, call.apply(ops.Add(), *biases))
    for step in range(data.shape[0]):
        total = call.apply(ops.Add(), call.take(projected, 0, range(step, step + 1)), dense(call, hidden, recurrent))
        sequence.append(hidden := call.apply(functions[name], total))
    return call.join(sequence, 0), hidden


CONVERTERS: dict[str, Converter] = {
    "GRU": partial(_recurrent, _gru, 1),
    "LSTM": partial(_recurrent, _lstm, 2),
    "RNN": partial(_recurrent, _rnn, 1),
}
