"""The forms of `random_arithmetic`, from a file through the frontend and the reference, against their oracles."""

from dataclasses import replace

import numpy as np
import pytest
import tflite

import microkiln
from microkiln.compiler.frontends.text import parse_graph
from microkiln.compiler.ops.functions import Gelu
from microkiln.compiler.reference import evaluate, trace
from tests.compiler.backends.test_kernels import SEEDS
from tests.support.environment import needs_litert, needs_tflite_micro
from tests.support.oracle import litert_outputs, micro_outputs
from tests.support.random_arithmetic import FORMS, ORACLES, RandomArithmetic, arithmetic_graph, assert_close
from tests.support.random_files import builtin, file_of, like


def assert_equal_to(oracle, nodes, inputs):
    content = file_of(nodes)
    graph, samples = microkiln.load(content), list(zip(*inputs, strict=True))
    for sample, expected in zip(samples, oracle(content, samples), strict=True):
        for port, found, wanted in zip(graph.outputs, evaluate(graph, sample), expected, strict=True):
            node = graph.producers[port.tensor]
            if node.op.name == "DIV" and port.tensor.type.quantization:  # the oracles' shift overflows there
                wanted = np.where(found == port.tensor.zero_point, found, wanted)
            if node.op == Gelu(approximate=True) and found.dtype == np.int16:  # tanhf is not correctly rounded
                wanted = np.where(np.abs(found.astype(int) - wanted) == 1, found, wanted)
            assert_close(found, wanted, f"{node.op} of {[str(tensor.type) for tensor in node.inputs]}")


@needs_tflite_micro
@needs_litert
@pytest.mark.parametrize("seed", SEEDS[::2])
@pytest.mark.parametrize("form", ORACLES)
def test_against_the_oracles(form, seed):
    random = RandomArithmetic(seed)
    for oracle, dtypes in zip((micro_outputs, litert_outputs), ORACLES[form], strict=True):
        if nodes := [node for dtype in dtypes for node in random.nodes(form, dtype, 14)]:
            assert_equal_to(oracle, nodes, random.samples(nodes))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_a_quantised_quotient_is_within_a_step_of_the_real_one(dtype):
    graph, inputs = arithmetic_graph([("div", dtype)], 20, 0)
    values = trace(graph, [each[0] for each in inputs])
    for node in (node for node in graph.nodes if node.op.activation == "none"):
        a, b = ((values.get(t, t.data).astype(float) - t.zero_point) * t.scale for t in node.inputs)
        real = np.clip(a / b / node.output.scale + node.output.zero_point, np.iinfo(dtype).min, np.iinfo(dtype).max)
        assert np.abs(values[node.output] - real).max() <= 0.76


def test_int16_is_compared_by_its_real_values():
    graph = parse_graph("""
        input %a: int16[3] q(0.0001, 0)
        input %b: int16[3] q(0.0004, 0)
        %y: bool[3] = LESS(%a, %b)
        output %y
    """)
    assert evaluate(graph, [np.int16([39, 40, 41]), np.int16([10, 10, 10])])[0].tolist() == [True, False, False]


@needs_tflite_micro
def test_batch_matmul_multiplies_its_scales_in_float64():
    """With these scales the multiplier is just off 1/2 in float64, so every odd product shows it."""
    random = RandomArithmetic(0)
    scales = [(a, b, 2 * float(np.float32(a) * np.float32(b))) for a in (0.007, 0.013, 0.11) for b in (0.3, 0.021)]
    nodes = [
        builtin(
            "BATCH_MATMUL",
            [random.tensor([40, 1], a), random.tensor([1, 40], b)],
            [random.tensor([40, 40], c)],
            "BatchMatMulOptions",
        )
        for a, b, c in scales
    ]
    assert_equal_to(micro_outputs, nodes, random.samples(nodes))


@needs_tflite_micro
@pytest.mark.parametrize(("name", "dtype"), [("RSQRT", "int16"), ("LOG_SOFTMAX", "int8"), ("L2_NORMALIZATION", "int8")])
def test_fixed_point_series_over_many_values(name, dtype):
    random = RandomArithmetic(0)
    nodes = []
    for node in random.nodes(f"{'function' if name == 'RSQRT' else 'normalization'} {name}", dtype, 12):
        shape = [2000, min(node.output.shape[-1], 10)]
        data = random.within(like(node.inputs[0], shape), random.domains.get(node.inputs[0], np.asarray))
        nodes.append(replace(node, inputs=(data,), outputs=(like(node.output, shape),)))
    assert_equal_to(micro_outputs, nodes, random.samples(nodes))


def test_a_fused_tanh_is_applied():
    random = RandomArithmetic(0)
    (data,) = random.nodes("function TANH", "float32", 1)[0].inputs
    options = {"FusedActivationFunction": tflite.ActivationFunctionType.TANH}
    graph = microkiln.load(file_of([builtin("ADD", [data, data], [like(data, [])], "AddOptions", **options)]))
    values = random.noise(data, "ends")
    assert_close(evaluate(graph, [values])[0], np.tanh(2 * values))


def test_they_survive_the_text_form():
    graph, _ = arithmetic_graph(FORMS, 1, 5)
    assert [node.op for node in parse_graph(str(graph)).nodes] == [node.op for node in graph.nodes]
