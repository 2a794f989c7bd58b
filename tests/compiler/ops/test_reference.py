"""The numpy reference against tflite-micro, and against real arithmetic."""

import numpy as np
import pytest

import microkiln
from microkiln.compiler.reference import trace
from tests.support.environment import BENCHMARK_MODELS, EXAMPLE, SHARED, needs_shared, needs_tflite_micro
from tests.support.oracle import operator_outputs
from tests.support.random_graphs import KINDS, Random, graph_of, hard_inputs, random_nodes
from tests.support.tflite_writer import write_tflite


def assert_equal_after_every_operator(content, samples):
    graph = microkiln.load(content)
    for inputs in zip(*samples, strict=True):
        values = trace(graph, inputs)
        for node, expected in zip(graph.nodes, operator_outputs(content, inputs), strict=True):
            np.testing.assert_array_equal(values[node.output].ravel(), expected.ravel(), err_msg=str(node.op))


@needs_tflite_micro
@pytest.mark.parametrize("kind", KINDS)
def test_random_operators(kind):
    # tflite-micro takes no scalar as a model's input.
    graph = graph_of([node for node in random_nodes(kind, 80, seed=300) if all(t.shape for t in node.inputs)])
    assert_equal_after_every_operator(write_tflite(graph), hard_inputs(graph))


@needs_tflite_micro
@needs_shared
@pytest.mark.parametrize("name", BENCHMARK_MODELS)
def test_benchmark_models(name):
    path = SHARED / "models" / f"{name}.tflite"
    assert_equal_after_every_operator(path.read_bytes(), [np.load(path.with_suffix(".npz"))["input_0"]])


@needs_tflite_micro
def test_example():
    assert_equal_after_every_operator(EXAMPLE.read_bytes(), [np.load(EXAMPLE.with_suffix(".npz"))["input_0"][:20]])


@pytest.mark.parametrize("classes", [3, 600, 5000])
def test_softmax_is_within_a_step_of_the_real_one(classes):
    """From 512 equal scores up tflite-micro aborts, so real arithmetic is the only oracle there."""
    graph = graph_of([Random(classes).softmax(classes=classes)])
    (node,) = graph.nodes
    for scores in hard_inputs(graph)[0]:
        powers = np.exp((scores - scores.max(-1, keepdims=True).astype(float)) * node.inputs[0].scale * node.op.beta)
        real = 256 * powers / powers.sum(-1, keepdims=True) - 128
        assert np.abs(trace(graph, [scores])[node.output] - real).max() <= 1


@pytest.mark.filterwarnings("error")
def test_a_float_that_overflows_gives_no_warning():
    graph = microkiln.parse_graph("""
        input %x: float32[1,1]
        const %w: float32[1,1] = [1e30]
        const %b: float32[1] = [0.0]
        %y: float32[1,1] = FULLY_CONNECTED(%x, %w, %b) @0:FULLY_CONNECTED
        output %y
    """)
    assert trace(graph, [np.float32([[1e30]])])[graph.outputs[0].tensor] == np.inf
