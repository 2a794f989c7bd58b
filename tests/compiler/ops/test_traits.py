"""What an operator declares about itself is true of its reference."""

from dataclasses import fields, replace

import numpy as np
import pytest
import tflite

import microkiln
from microkiln import Node, Tensor, ops
from microkiln.compiler.frontends.tflite.builtins import BUILTINS
from microkiln.compiler.ir.graph import InvalidNode
from microkiln.compiler.numerics.noise import seeded_inputs
from microkiln.compiler.ops.quantized import activated
from microkiln.compiler.reference import by_reference
from microkiln.workflows.conformance.graphs import Sketch, graph_of
from microkiln.workflows.conformance.layers import RandomLayers
from microkiln.workflows.conformance.operators import GENERATORS


def in_floats(name):
    """A few nodes with values for their inputs, and their results."""
    for seed in range(4):
        sketch = Sketch(RandomLayers(seed), "float32")
        try:
            sketch.draw(microkiln.is_op(name))
        except InvalidNode:
            return
        graph, (node,) = graph_of(sketch.nodes), sketch.nodes
        given = {port.tensor: each[0] for port, each in zip(graph.inputs, seeded_inputs(graph, 1, seed), strict=True)}
        values = [np.asarray(given.get(tensor, tensor.data)) for tensor in node.inputs]
        yield node, values, by_reference(node, values)[0]


def transposed(tensor, order):
    return Tensor(tensor.name, replace(tensor.type, shape=tuple(tensor.shape[axis] for axis in order)))


@pytest.mark.parametrize("name", sorted(GENERATORS.keys() - {"DEQUANTIZE", "LOOKUP"}))  # which take no float32
def test_the_traits_hold(name):
    drawn = list(in_floats(name))
    assert drawn
    for node, values, result in drawn:
        op, (low, high) = node.op, node.op.result_range
        assert not ((result < low) | (result > high)).any()
        if op.moves_values or op.selects_values:
            constants = [getattr(op, "value", 0), -1, 0, 1, 6]  # of padding, and of the clamps
            assert np.isin(result, np.concatenate([constants, *(each.ravel() for each in values)])).all()
        if op.is_clamp:
            np.testing.assert_array_equal(result, activated(op.activation, values[0]))
        assert not op.fuses_activation or "activation" in vars(op)
        order = tuple(np.roll(range(values[0].ndim), 1).tolist())
        if all(each.ndim == len(order) for each in values) and (found := op.in_order(order)):
            inputs = tuple(transposed(tensor, order) for tensor in node.inputs)
            moved = Node(found[0], inputs, (transposed(node.output, found[1]),))
            (again,) = by_reference(moved, [each.transpose(order) for each in values])
            np.testing.assert_allclose(again, result.transpose(found[1]), rtol=1e-5 * op.rounds_by_order(node))


def test_each_declaration_is_exported_and_registered():
    assert "OPAQUE" not in ops.OPERATORS and ops.OPERATORS["SignalRfft"] is ops.SignalRfft
    named = [op.name for name in ops.__all__[1:] if "name" in vars(op := getattr(ops, name))]
    assert sorted(named) == sorted([*ops.OPERATORS, "OPAQUE"])  # so no two have one name


def test_each_row_names_real_attributes_and_options():
    for name, row in BUILTINS.items():
        assert hasattr(tflite.BuiltinOperator, name)
        assert {*row.inputs, *row.fields} <= {field.name for field in fields(row.op)}, name
        for option in (option for each in row.fields.values() for option in np.atleast_1d(each)):
            assert hasattr(getattr(tflite, row.options), option), name
