"""The verdict on a model whose floats are rounded to integers."""

from itertools import islice

import numpy as np
import pytest

import microkiln
from microkiln.compiler.ir.tensor import Quantization
from microkiln.compiler.numerics.default_samples import default_samples
from microkiln.compiler.numerics.tolerance import arithmetic_of
from microkiln.compiler.ops import FullyConnected, Quantize
from microkiln.compiler.reference import evaluate
from tests.support.environment import needs_litert
from tests.support.subgraphs import Model

pytestmark = needs_litert


@pytest.fixture
def graph():
    main, weights = (model := Model()).subgraph(), np.random.default_rng(0).normal(size=(32, 32))
    operands = [main.input("float32", (64, 32)), main.constant(weights, "float32"), -1]
    sums = main.add("FULLY_CONNECTED", operands, ("float32", (64, 32)), options="FullyConnectedOptions")
    main.outputs(main.add("QUANTIZE", [sums], ("int16", (64, 32), None, Quantization((0.001,), (0,)))))
    return microkiln.load(model.content())


def answers(graph):
    return np.stack([evaluate(graph, inputs)[0] for inputs in islice(default_samples(graph, 0), 8)])


def test_a_float_that_falls_on_the_other_side_of_a_step_is_right(graph):
    for expected in (None, [answers(graph)]):
        result = microkiln.run(graph, "mps2-an386", samples=8, expect=expected)
        assert (result.outputs[0] != answers(graph)).any()
        assert (result.match, result.max_error) == (True, 1)
        assert expected or "last bits" in result.notes[-1]


def test_a_wrong_expectation_or_a_given_tolerance_still_fails(graph):
    (expected := answers(graph))[0, 0, 0] += 1
    assert not microkiln.run(graph, "mps2-an386", samples=8, expect=[expected]).match
    assert not microkiln.run(graph, "mps2-an386", samples=8, tolerance=0).match


@pytest.mark.parametrize(("kind", "error"), [(FullyConnected, 0.01), (Quantize, 1)])
def test_a_layer_that_is_off_by_more_than_rounding_fails(graph, monkeypatch, tmp_path, kind, error):
    right = kind.evaluate
    monkeypatch.setattr(kind, "evaluate", lambda *arguments: (right(*arguments)[0] + error,))
    assert not microkiln.run(graph, "mps2-an386", reproduction=tmp_path).match


def test_a_hybrid_layer_inside_a_branch_makes_the_model_hybrid():
    main, branch, vector = (model := Model()).subgraph(), model.subgraph(), ("float32", (1, 4))
    operands = [branch.input(*vector), branch.constant(np.eye(4), "int8", Quantization((0.5,), (0,))), -1]
    branch.outputs(branch.add("FULLY_CONNECTED", operands, vector, options="FullyConnectedOptions"))
    operands = [main.input("bool", (1,)), main.input(*vector)]
    main.outputs(main.add("IF", operands, vector, options="IfOptions", thenSubgraphIndex=1, elseSubgraphIndex=1))
    assert arithmetic_of(microkiln.load(model.content())) == "hybrid"
