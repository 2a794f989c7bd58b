from dataclasses import replace

import numpy as np
import pytest

import microkiln
from microkiln.compiler.frontends.text import parse_graph
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.ir.verifier import InvalidGraph, verify
from microkiln.compiler.numerics.noise import seeded_inputs
from microkiln.compiler.reference import evaluate
from tests.support.environment import EXAMPLE
from tests.support.random_graphs import KINDS, graph_of, random_nodes

TEXT = """\
graph tiny
input %x: int8[1,2] q(0.5, -1) as "the input"
const %w: int8[2,2] q([0.25, 0.1], [0, 0], 0) = [1, 2, 3, 4]
const %"b \\"ias\\"": int32[2] = [5, -6]
%y: int8[1,2] q(0.5, 0) = FULLY_CONNECTED(%x, %w, %"b \\"ias\\"") {"activation": "relu"} @0:FULLY_CONNECTED @1:RELU
%y#1: int8[2] q(0.5, 0) = RESHAPE(%y) {"shape": [2]}
output %y#1
"""


def test_text_prints_as_it_was_parsed():
    graph = parse_graph(TEXT)
    assert str(graph) == TEXT
    assert evaluate(graph, [np.int8([[1, 2]])])[0].tolist() == [4, 1]  # 13 / 4, rounded twice, and 12 / 10


def test_comments_blank_lines_and_windows_endings_change_nothing():
    assert str(parse_graph("\ufeff// a comment\n\n" + TEXT.replace("\n", " \r\n  "))) == TEXT


@pytest.mark.parametrize(
    "graph", [microkiln.load(EXAMPLE), graph_of([node for kind in KINDS for node in random_nodes(kind, 5, seed=0)])]
)
def test_a_graph_survives_its_text(graph):
    parsed = parse_graph(str(graph))
    assert [(n.op, n.span, [t.type for t in n.inputs]) for n in parsed.nodes] == [
        (n.op, n.span, [t.type for t in n.inputs]) for n in graph.nodes
    ]
    inputs = [samples[0] for samples in seeded_inputs(graph, 1, 0)]
    np.testing.assert_equal(evaluate(parsed, inputs), evaluate(graph, inputs))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("RESHAPE(%y)", "RESHAPE(%z)", "line 6: %z is not defined"),
        ("%y#1:", "%y:", "line 6: %y is defined twice"),
        ("int32[2]", '"01,"[2]', "line 4: "),
        ("int32[2] = [5, -6]", "float32[2] = [5, 1e308]", "line 4: overflow"),
        ("= RESHAPE", "= SHUFFLE", "line 6: unknown operator SHUFFLE"),
        ('"activation": "relu"', '"action": "relu"', "line 5: FULLY_CONNECTED has no attribute 'action'"),
        ('"relu"', '"tanh"', "line 5: Invalid enum value 'tanh'"),
        ("[1, 2, 3, 4]", "[1, 2, 3, 400]", "line 3: .*400"),
        ("output %y#1", "output %y#1 now", "line 7: unexpected 'now'"),
        ('{"shape": [2]}', '{"shape": [2, 1]}', r"RESHAPE: its outputs should be \[\[2, 1\]\], not \[\[2\]\]"),
        ("RESHAPE(%y)", "RESHAPE(%y, %x)", "RESHAPE: it takes 1 inputs, not 2"),
        ("int32[2]", "int16[2]", r"operators 0 \(FULLY_CONNECTED\), 1 \(RELU\): its bias is int16"),
    ],
)
def test_bad_text_is_refused(old, new, message):
    with pytest.raises(InvalidGraph, match=message):
        parse_graph(TEXT.replace(old, new))


def test_the_verifier_checks_order_definitions_and_data():
    graph = parse_graph(TEXT)
    dense, reshape = graph.nodes
    data, weights, bias = dense.inputs
    wrong_data = replace(dense, inputs=(data, weights, Tensor("b", bias.type, np.int8([1]))))
    for nodes, message in [
        ((reshape, dense), "'y' is read before anything writes it"),
        ((dense, dense, reshape), "'y' already has a value"),
        ((dense,), "output 'y'"),
        ((wrong_data, reshape), r"the data of 'b' is not int32\[2\]"),
    ]:
        with pytest.raises(InvalidGraph, match=message):
            verify(replace(graph, nodes=nodes))
