"""A tensor that bears a name from an ONNX file has onnxruntime's values for that name."""

import numpy as np
import pytest

import microkiln
from microkiln.compiler.frontends import load
from microkiln.compiler.numerics.noise import seeded_inputs
from microkiln.compiler.passes import optimize
from microkiln.compiler.reference import trace
from tests.support.environment import SHARED
from tests.support.onnx_cases import CASES
from tests.support.onnx_models import dynamic, model_of, onnx, parsed, quantized, runtime_outputs

# Its sides and channels are all 4, so that no shape tells which layout a tensor has.
NETWORK = """x[1,4,4,4] W[4,4,3,3] B[4] K[4,4,1,1] D[64,3]: a = Conv<pads=[1,1,1,1]>(x, W, B); r = Relu(a);
    b = Conv(r, K); s = Add(b, r); g = Sigmoid(s); m = Mul(g, s); f = Flatten(m); y = MatMul(f, D)"""
SEQUENCE = "x[1,1,12] W[4,1,3] K[2,4,3]: a = Conv(x, W); r = Relu(a); b = Conv(r, K); y = Tanh(b)"


def runtime_tensors(model, inputs):
    shown = onnx.load_from_string(model.SerializeToString())
    names = [name for node in model.graph.node for name in node.output if name]
    del shown.graph.output[:]
    shown.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    given = dict(zip((entry.name for entry in model.graph.input), inputs, strict=False))
    return given | dict(zip(names, runtime_outputs(shown, inputs), strict=True))


def assert_alike(ours, theirs, tensor):
    assert (ours.dtype, ours.size) == (theirs.dtype, theirs.size), tensor.name
    most = 0.05 * np.abs(theirs).max() + 1e-5 if ours.dtype.kind == "f" else 3 * (tensor.type.quantization is not None)
    np.testing.assert_allclose(np.float64(ours).ravel(), np.float64(theirs).ravel(), atol=most, err_msg=tensor.name)


def checked(model):
    """The imported graph. Its tensors' names and origins are true, before the passes and after."""
    graph = load(model.SerializeToString())
    inputs = [samples[0] for samples in seeded_inputs(graph, 1, 0)]
    theirs = runtime_tensors(model, inputs)
    assert len({tensor.name for tensor in graph.producers}) == len(graph.producers)
    for tensor, values in (trace(graph, inputs) | trace(optimize(graph), inputs)).items():
        if tensor.name in theirs:
            assert_alike(values, theirs[tensor.name], tensor)
        if tensor.origin:
            assert_alike(values, tensor.origin.held_as(tensor.type, theirs[tensor.origin.name]), tensor)
    return graph


def in_integers(text, folder, *forms):
    samples = list(zip(*seeded_inputs(load(model_of(text).SerializeToString()), 8, 0), strict=True))
    # With 8 bits of weights, onnxruntime's accumulators saturate on an x86 without VNNI.
    return quantized(model_of(text), samples, folder, *forms, reduce_range=True)


def test_every_float_operator():
    for opset, texts in CASES.items():
        for text in texts:
            checked(model_of(text, opset))


def test_the_names_of_a_float_network():
    found = [tensor.name for tensor in checked(model_of(NETWORK)).producers]
    assert found == [*(f"{name} (transposed)" for name in "xarbsgm"), "m (transposed 2)", "y"]


@pytest.mark.parametrize("text", [NETWORK, SEQUENCE], ids=["image", "sequence"])
@pytest.mark.parametrize("forms", [("QDQ", "QInt8"), ("QDQ", "QUInt8"), ("QOperator", "QUInt8")], ids="-".join)
def test_each_quantised_layer_holds_a_value_of_the_file(tmp_path, text, forms):
    graph = checked(in_integers(text, tmp_path, *forms))
    layers = [node.output for node in graph.nodes if node.op.name == "CONV_2D"]
    assert [tensor.origin.offset for tensor in layers] == [-128 * (forms[1] == "QUInt8")] * 2


def test_floats_that_stand_for_other_types(tmp_path):
    graph = checked(dynamic("x[1,8] W[8,4]: a = MatMul(x, W); y = Relu(a)", tmp_path))
    assert [tensor.name for tensor in graph.producers] == ["a", "y"]
    checked(parsed("(float[3] x) => (float[3] y) { h = Cast<to = 11>(x)\n n = Neg(h)\n y = Cast<to = 1>(n) }"))


def test_a_dump(tmp_path):
    path = SHARED / "failing" / "exported" / "dump_names_q.onnx"
    for model in (in_integers(SEQUENCE, tmp_path), *([onnx.load(path)] if path.exists() else [])):
        microkiln.run(model.SerializeToString(), "host", samples=1, dump_layers=tmp_path / "layers.npz")
        dump = dict(np.load(tmp_path / "layers.npz"))
        theirs = runtime_tensors(model, [dump[model.graph.input[0].name][0]])
        assert model.graph.output[0].name in dump
        for name in dump.keys() & theirs.keys():
            assert (dump[name].dtype, dump[name].size) == (theirs[name].dtype, theirs[name].size)
            np.testing.assert_allclose(np.float64(dump[name]).ravel(), theirs[name].ravel(), atol=2)


def test_a_tensor_without_its_dead_channels_has_another_name():
    graph = microkiln.parse_graph(f"""
        input %x: int8[1,1] q(1.0, 0)
        const %w: int8[8,1] q(1.0, 0) = {[1] + [0] * 7}
        const %b: int32[8] = {[0] * 8}
        %hidden: int8[1,8] q(1.0, 0) = FULLY_CONNECTED(%x, %w, %b)
        const %v: int8[1,8] q(1.0, 0) = {[1] * 8}
        const %c: int32[1] = [0]
        %y: int8[1,1] q(1.0, 0) = FULLY_CONNECTED(%hidden, %v, %c)
        output %y
    """)
    assert [tensor.name for tensor in optimize(graph).producers] == ["hidden (live channels)", "y"]
