"""The recurrent operators of a .tflite file."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
import tflite

from microkiln.compiler.frontends.tflite.entry import Entry, fused_activation
from microkiln.compiler.frontends.tflite.file import enum_names
from microkiln.compiler.ir.graph import Node, Operator
from microkiln.compiler.ir.tensor import Quantization, Tensor
from microkiln.compiler.ops.checks import require
from microkiln.compiler.ops.lstm import UnidirectionalSequenceLstm
from microkiln.compiler.ops.svdf import Svdf

# Positions among an LSTM's inputs. The first three have a tensor for each gate.
_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES, _STATES = range(1, 5), range(5, 9), range(12, 16), (18, 19)
_LSTM_EXTRAS = {"peephole connections": range(9, 12), "a projection": (16, 17), "layer normalisation": range(20, 24)}


def stateful(op: Operator, entry: Entry, variables: Sequence[Tensor], constants: Sequence[Tensor] = ()) -> list[Node]:
    """For an operator that takes its variables after its data, and gives their new values as its last outputs."""
    after = [Tensor(f"{variable.name}.next", variable.type) for variable in variables]
    before = [exchange(entry, variable, value) for variable, value in zip(variables, after, strict=True)]
    return [Node(op, (entry.input(0), *before, *constants), (*entry.outputs, *after))]


def exchange(entry: Entry, variable: Tensor, value: Tensor) -> Tensor:
    """Gives the variable a new value, and returns the one that it had."""
    before = entry.variables.read(variable)
    entry.variables.assign(variable, value)
    return before


def _variable(entry: Entry, index: int) -> Tensor:
    require(entry.input(index) in entry.variables, f"its state, input {index}, is not marked as a variable")
    return entry.input(index)


def _given(entry: Entry, index: int) -> bool:
    """Old converters leave an empty tensor for an absent input."""
    return (tensor := entry.optional(index)) is not None and tensor.type.size > 0


def _lstm(entry: Entry) -> list[Node]:
    options = entry.required_options(tflite.UnidirectionalSequenceLSTMOptions)
    extras = [extra for extra, indices in _LSTM_EXTRAS.items() if any(_given(entry, index) for index in indices)]
    require(not extras, f"it has {' and '.join(extras)}; only a plain LSTM is supported")
    activation = enum_names(tflite.ActivationFunctionType).get(options.FusedActivationFunction(), "unknown")
    require(activation == "TANH", f"its activation is {activation}; only TANH is supported")
    op = UnidirectionalSequenceLstm(options.TimeMajor(), options.CellClip())
    constants = [_stacked(_gates(entry, indices)) for indices in (_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES)]
    hidden, cell = (_variable(entry, index) for index in _STATES)
    require(hidden is not cell, "its hidden state and its cell are one tensor")
    return stateful(op, entry, [hidden, cell], constants)


def _gates(entry: Entry, indices: range) -> list[Tensor]:
    """Without an input gate of its own (CIFG), it is 1 less the forget gate: the logistic of the negated sum."""
    gates = [entry.input(index) for index in (indices if _given(entry, _WEIGHTS[0]) else indices[1:])]
    require(all(gate.is_constant for gate in gates), "its weights and biases are not constant")
    if len(gates) == len(indices):
        return gates
    require(gates[0].type.dtype == "float32", "its input and forget gates are coupled (CIFG), which needs float32")
    return [dataclasses.replace(gates[0], data=-gates[0].values), *gates]


def _stacked(gates: Sequence[Tensor]) -> Tensor:
    require(len({str(gate.type) for gate in gates}) == 1, "its gates differ in type or shape")
    quantization = None
    if gates[0].type.dtype == "int8":
        single = all(gate.type.quantization and len(gate.quantization.scales) == 1 for gate in gates)
        require(single, "its gates' weights do not have one scale each")
        quantization = Quantization(tuple(gate.scale for gate in gates), tuple(gate.zero_point for gate in gates), 0)
    return Tensor.constant(f"{gates[0].name}.gates", np.stack([gate.values for gate in gates]), quantization)


def _svdf(entry: Entry) -> list[Node]:
    options = entry.required_options(tflite.SVDFOptions)
    data, features, times, bias = entry.input(0), entry.input(1), entry.input(2), entry.optional(3)
    require(options.Rank() > 0, f"its rank is {options.Rank()}")
    if bias is None or bias.type.size == 0:
        units = features.shape[0] // options.Rank() if features.is_constant and features.shape else 0
        dtype = "float32" if data.type.dtype == "float32" else "int32"
        bias = Tensor.constant(f"{features.name}.bias", np.zeros(units, dtype))
    if data.type.dtype == "float32":
        features, times = _real(features), _real(times)
    op = Svdf(options.Rank(), fused_activation(options))
    return stateful(op, entry, [_variable(entry, 4)], (features, times, bias))


def _real(weights: Tensor) -> Tensor:
    """The weights of a hybrid SVDF are stored in float32. They keep their scale, which shows what they were."""
    given = weights.type.quantization
    if not (weights.is_constant and weights.type.dtype == "int8" and given and given.zero_points == (0,)):
        return weights
    return Tensor.constant(weights.name, weights.values * np.float32(weights.scale), given)


EXPANSIONS: dict[str, Callable[[Entry], list[Node]]] = {"SVDF": _svdf, "UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm}
