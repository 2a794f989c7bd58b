"""What onnxruntime's quantize_dynamic writes."""

import numpy as np
import pytest

import microkiln
from microkiln.compiler.numerics.noise import seeded_inputs
from microkiln.compiler.ops.convolution import Weighted
from microkiln.compiler.reference import evaluate
from microkiln.errors import Refusal
from tests.support.onnx_cases import CONVOLUTIONS, DENSE, EMBEDDING, LSTM, PRODUCT
from tests.support.onnx_models import dynamic, onnx, parsed, runtime_outputs


@pytest.mark.parametrize(
    ("text", "options", "kind", "stored"),
    [
        (DENSE, {}, "MatMulInteger", {"int8"}),
        (DENSE, {"per_channel": True}, "MatMulInteger", {"int8"}),
        (DENSE, {"per_channel": True, "weights": "QUInt8"}, "MatMulInteger", {"float32"}),
        (CONVOLUTIONS, {"weights": "QUInt8"}, "ConvInteger", {"float32"}),
        (LSTM, {}, "DynamicQuantizeLSTM", set()),
        (LSTM, {"per_channel": True, "weights": "QUInt8"}, "DynamicQuantizeLSTM", set()),
        (EMBEDDING, {}, "MatMulInteger", {"int8"}),
        (PRODUCT, {"extra_options": {"MatMulConstBOnly": False}}, "MatMulInteger", set()),
    ],
    ids=["dense", "channels", "unsigned", "image", "lstm", "lstm-channels", "embedding", "product"],
)
def test_its_layers_agree_with_onnxruntime_but_for_the_rounding_of_inputs(tmp_path, text, options, kind, stored):
    model = dynamic(text, tmp_path, **options)
    assert kind in {node.op_type for node in model.graph.node}
    graph = microkiln.load(model.SerializeToString())
    assert {node.inputs[1].type.dtype for node in graph.nodes if isinstance(node.op, Weighted)} == stored
    inputs = [each[0] for each in seeded_inputs(graph, 1, 0)]
    (expected,) = runtime_outputs(model, inputs)
    np.testing.assert_allclose(evaluate(graph, inputs)[0], expected, atol=0.025 * np.abs(expected).max(), strict=True)


@pytest.mark.parametrize("output", range(3))
def test_a_quantised_input_that_something_else_reads_is_refused(tmp_path, output):
    model = dynamic(DENSE, tmp_path)
    quantizer = next(node for node in model.graph.node if node.op_type == "DynamicQuantizeLinear")
    model.graph.node.append(onnx.helper.make_node("Cast", [quantizer.output[output]], ["seen"], to=1))
    model.graph.output.add(name="seen")
    with pytest.raises(Refusal, match=r"\(DynamicQuantizeLinear\): it is not part of a layer"):
        microkiln.load(model.SerializeToString())


def test_a_static_layer_beside_a_dynamic_one_keeps_its_weights():
    """With the scale 0.5, int8 weights are also whole numbers of steps, as dequantised ones are."""
    model = parsed("""(float[4,2] x) => (float[4,2] static, float[4,2] dynamic)
        <float s = {0.1}, float half = {0.5}, int8 zero = {0}, int8[2,2] W = {1, -2, 3, 1}> {
        q = QuantizeLinear(x, s, zero)  r = DequantizeLinear(q, s, zero)  w = DequantizeLinear(W, half, zero)
        a = MatMul(r, w)  b = QuantizeLinear(a, s, zero)  static = DequantizeLinear(b, s, zero)
        xq, xs, xz = DynamicQuantizeLinear(x)  p = MatMulInteger(xq, W, xz, zero)
        c = Cast<to=1>(p)  f = Mul(xs, half)  dynamic = Mul(c, f)
    }""")
    inputs = [np.float32([[0.2, 0.4], [1, 2], [-1, 0.6], [0, 0.8]])]
    found = evaluate(microkiln.load(model.SerializeToString()), inputs)
    np.testing.assert_array_equal(found[0], runtime_outputs(model, inputs)[0])
