"""QDQ graphs from no frontend become integer ones, with the same results."""

import numpy as np
import pytest

import microkiln
from microkiln.compiler.ir.verifier import verify
from microkiln.compiler.quantization import convert_qdq
from microkiln.compiler.reference import evaluate

INPUT = """
    input %x: int8[1,8,8,2] q(0.0371, -3)
    %real: float32[1,8,8,2] = DEQUANTIZE(%x)
"""
OUTPUT = """
    %y: int8[1,8,8,2] q(0.0293, -20) = QUANTIZE(%result)
    output %y
"""
CONSTANTS = """
    const %stored: int8[2,1,1,2] q([0.0113, 0.0071], [0, 0], 0) = [90, -31, 17, 127]
    %weights: float32[2,1,1,2] = DEQUANTIZE(%stored)
    const %bias: float32[2] = [0.31, -0.27]
    const %terms: float32[2] = [-0.813, 0.377]
"""
# Each goes from %real to %result, and has the operators that it must become.
CONVERTED = {
    "convolution": ("%result: T = CONV_2D(%real, %weights, %bias)", "CONV_2D"),
    "fused activation": ('%result: T = CONV_2D(%real, %weights, %bias) {"activation": "relu"}', "CONV_2D RELU"),
    "quantised float weights": (
        """
        const %floats: float32[2,1,1,2] = [0.9, -0.31, 0.173, 1.2]
        %rounded: int8[2,1,1,2] q(0.01, 0) = QUANTIZE(%floats)
        %again: float32[2,1,1,2] = DEQUANTIZE(%rounded)
        %result: T = CONV_2D(%real, %again, %bias)
        """,
        "CONV_2D",
    ),
    "folded term": (
        """
        %layer: T = CONV_2D(%real, %weights, %bias)
        %result: T = ADD(%layer, %terms) {"activation": "relu6"}
        """,
        "CONV_2D RELU6",
    ),
    "float constant": ('%result: T = MUL(%real, %terms) {"activation": "relu"}', "DEPTHWISE_CONV_2D RELU"),
    "elementwise chain": (
        """
        %gate: T = LOGISTIC(%real)
        %result: T = MUL(%real, %gate)
        """,
        "LOOKUP",
    ),
}
KEPT = {
    "a term after an activation": """
        %layer: T = CONV_2D(%real, %weights, %bias) {"activation": "relu"}
        %result: T = ADD(%layer, %terms)
    """,
    "a hybrid layer": """
        const %halves: int8[2,1,1,2] q(0.5, 0) = [1, -2, 1, 1]
        %result: T = CONV_2D(%real, %halves, %bias)
    """,
    "a term after a hybrid layer": """
        %layer: T = CONV_2D(%real, %stored, %bias)
        %result: T = MUL(%layer, %terms)
    """,
    "a term after an integer layer": """
        const %whole: int32[2] = [100, -50]
        const %term: int8[2] q(0.02, 0) = [40, -9]
        %layer: int8[1,8,8,2] q(0.05, 0) = CONV_2D(%x, %stored, %whole)
        %sum: int8[1,8,8,2] q(0.0293, -20) = ADD(%layer, %term)
        %result: T = DEQUANTIZE(%sum)
    """,
    "a scale per channel": """
        input %z: int8[1,8,8,2] q([0.01, 0.04], [0, 5], 3)
        %other: T = DEQUANTIZE(%z)
        %result: T = TANH(%other)
    """,
    "an integer embedding": """
        const %rows: int8[2,2] q(0.5, 0) = [1, -2, 0, 1]
        %which: int32[1,8,8] = ARG_MAX(%real) {"axes": [3]}
        %picked: int8[1,8,8,2] q(0.5, 0) = GATHER(%rows, %which)
        %embedded: T = DEQUANTIZE(%picked)
        %result: T = ADD(%real, %embedded)
    """,
    "int32": """
        %wide: int32[1,8,8,2] q(0.001, 0) = QUANTIZE(%x)
        %narrow: int8[1,8,8,2] q(0.0293, -20) = QUANTIZE(%wide)
        %result: T = DEQUANTIZE(%narrow)
    """,
}


def graph_of(body):
    return microkiln.parse_graph(INPUT + CONSTANTS + body.replace(": T =", ": float32[1,8,8,2] =") + OUTPUT)


def assert_same_results(graph, converted):
    verify(converted)
    generator = np.random.default_rng(0)
    inputs = [generator.integers(-128, 128, port.tensor.shape, np.int8) for port in graph.inputs]
    (wanted,), (found,) = evaluate(graph, inputs), evaluate(converted, inputs)
    assert len(np.unique(wanted)) > 20
    np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("name", CONVERTED)
def test_float_operators_between_pairs_become_integer(name):
    body, operators = CONVERTED[name]
    converted = convert_qdq(graph := graph_of(body))
    assert [node.op.name for node in converted.nodes if not node.op.is_view] == operators.split()
    assert {tensor.type.dtype for tensor in converted.tensors} == {"int8"}
    assert_same_results(graph, converted)


@pytest.mark.parametrize("name", KEPT)
def test_what_has_no_integer_form_keeps_its_results(name):
    graph = graph_of(KEPT[name])
    assert_same_results(graph, convert_qdq(graph))


@pytest.mark.parametrize(("hybrid", "dtype"), [(False, "float32"), (True, "int8")])
def test_a_layer_with_a_float_result_keeps_int8_weights_if_hybrid(hybrid, dtype):
    layer = "%result: float32[1,8,8,2] = CONV_2D(%real, %weights, %bias)\noutput %result"
    converted = convert_qdq(microkiln.parse_graph(INPUT + CONSTANTS + layer), hybrid=hybrid)
    assert [node.op.name for node in converted.nodes] == ["DEQUANTIZE", "CONV_2D"]
    assert converted.nodes[1].inputs[1].type.dtype == dtype


def test_the_converted_graph_compiles_and_runs():
    assert microkiln.run(convert_qdq(graph_of(CONVERTED["fused activation"][0])), board="host").match
