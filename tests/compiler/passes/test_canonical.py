"""The passes on weights, in the forms that are not plain int8."""

import pytest

from microkiln.compiler.frontends.text import parse_graph
from microkiln.compiler.numerics.noise import seeded_inputs
from microkiln.compiler.passes import optimize
from microkiln.compiler.passes.canonical import keep_weights_quantized
from microkiln.compiler.reference import evaluate
from tests.support.random_arithmetic import assert_close

MATRIX = "= [1, -2, 3, 4, 5, -6]"


def optimized(text, passes=optimize):
    """The graph after the passes, which must give the same answers."""
    graph = parse_graph(text)
    result, inputs = passes(graph), [each[0] for each in seeded_inputs(graph, 1, 0)]
    assert_close(evaluate(result, inputs)[0], evaluate(graph, inputs)[0])
    return result


@pytest.mark.parametrize(
    ("data", "matrix", "attributes", "becomes"),
    [
        ("int8[2,4,3] q(0.5, 3)", "int8[3,2] q(0.1, 0)", "", "FULLY_CONNECTED"),
        ("int16[2,4,3] q(0.5, 0)", "int8[1,2,3] q(0.1, 0)", '{"transpose_second": true}', "FULLY_CONNECTED"),
        ("float32[2,4,3]", "int8[3,2] q([0.1, 0.3], [0, 0], 1)", "", "FULLY_CONNECTED"),
        ("int8[2,4,3] q(0.5, 3)", "int8[3,2] q(0.1, 1)", "", "BATCH_MATMUL"),
    ],
)
def test_a_product_with_a_constant_matrix_is_dense(data, matrix, attributes, becomes):
    graph = optimized(f"""
        input %x: {data}
        const %w: {matrix} {MATRIX}
        %y: {data.replace("4,3", "4,2")} = BATCH_MATMUL(%x, %w) {attributes}
        output %y
    """)
    assert [node.op.name for node in graph.nodes] == [becomes]


@pytest.mark.parametrize(
    ("weights", "channels"),
    [
        (f"const %w: int8[1,6] q(0.1, 0) {MATRIX}", 4),
        (f"const %w: int8[1,6] q(0.1, 2) {MATRIX}", 6),
        ("input %w: int8[1,6] q(0.1, 0)", 6),
    ],
)
def test_channels_stay_under_weights_that_are_computed_or_have_a_zero_point(weights, channels):
    graph = optimized(f"""
        input %x: int8[1,1] q(0.5, 0)
        {weights}
        const %first: int8[6,1] q(0.1, 0) = [9, 0, 0, 0, 0, 0]
        const %biases: int32[6] = [1, 200, 300, 400, 500, 600]
        const %bias: int32[1] = [0]
        %hidden: int8[1,6] q(0.5, 0) = FULLY_CONNECTED(%x, %first, %biases)
        %y: int8[1,1] q(0.5, 0) = FULLY_CONNECTED(%hidden, %w, %bias)
        output %y
    """)
    assert graph.nodes[0].output.shape == (1, channels)


@pytest.mark.parametrize(("zero_point", "weights"), [(0, "int8"), (1, "float32")])
def test_symmetric_weights_behind_dequantize_stay_int8(zero_point, weights):
    text = f"""
        input %x: float32[1,3]
        const %w: int8[2,3] q(0.1, {zero_point}) {MATRIX}
        const %bias: float32[2] = [0.5, 1]
        %floats: float32[2,3] = DEQUANTIZE(%w)
        %y: float32[1,2] = FULLY_CONNECTED(%x, %floats, %bias)
        output %y
    """
    assert optimized(text, keep_weights_quantized).nodes[-1].inputs[1].type.dtype == weights
