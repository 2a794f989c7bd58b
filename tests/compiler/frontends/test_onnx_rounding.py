"""Each quantised ONNX operator gives onnxruntime's answer: its real result, rounded once."""

import zlib

import numpy as np
import pytest

import microkiln
from microkiln.compiler.frontends import load
from microkiln.compiler.passes import optimize
from microkiln.compiler.reference import evaluate
from tests.support.environment import ROOT, SHARED, needs_shared
from tests.support.onnx_layers import layer_tallies
from tests.support.onnx_models import model_of, onnx, parsed, quantized, runtime_outputs

IMAGE = "x[1,16,40,40]"
LAYERS = {
    "conv": f"{IMAGE} W[16,16,3,3] B[16]: y = Conv<pads=[1,1,1,1]>(x, W, B)",
    "conv relu6": f"{IMAGE} W[16,16,1,1] B[16]: a = Conv(x, W, B); y = Clip(a, <0.>, <1.5>)",
    "depthwise": f"{IMAGE} W[16,1,3,3] B[16]: y = Conv<group=16>(x, W, B)",
    "transposed": f"{IMAGE} W[16,4,3,3] B[4]: a = Sigmoid(x); y = ConvTranspose<strides=[2,2]>(a, W, B)",
    "gemm": "x[400,24] W[64,24] B[64]: y = Gemm<transB=1>(x, W, B)",
    "matmul": "x[1,400,24] W[24,64]: y = MatMul(x, W)",
    "attention": "x[2,120,24] z[2,24,120]: y = MatMul(x, z)",
    "add": f"{IMAGE} z[1,16,40,40]: y = Add(x, z)",
    "mul": f"{IMAGE} z[1,16,40,40]: y = Mul(x, z)",
    "gate": f"{IMAGE} z[1,16,1,1]: s = Sigmoid(z); y = Mul(x, s)",
    "global pool": "x[1,4000,5,3]: a = Sigmoid(x); y = GlobalAveragePool(a)",
    "pool": f"{IMAGE}: a = Sigmoid(x); y = AveragePool<kernel_shape=[3,3]>(a)",
    "padded pool": f"{IMAGE}: a = Sigmoid(x); y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(a)",
    "softmax": "x[2000,10]: y = Softmax(x)",
    "concat": f"{IMAGE} z[1,16,40,40]: a = Sigmoid(z); y = Concat<axis=1>(x, a)",
    "leaky relu": f"{IMAGE}: y = LeakyRelu(x)",
    "resize": 'x[1,64,8,8]: a = Sigmoid(x); y = Resize<mode="linear">(a, , <1.,1,2,2>)',
}
# Between a DequantizeLinear of each input and a QuantizeLinear with a scale of its own. Constants stay floats.
BARE = {
    "float bias": LAYERS["conv"],
    "depthwise float bias": LAYERS["depthwise"],
    "dense float bias": "x[400,24] W[24,64] B[64]: a = MatMul(x, W); y = Add(a, B)",
    "batch norm": f"{IMAGE} S[16] B[16] M[16] V[16]: y = BatchNormalization(x, S, B, M, V)",
    "sub": f"{IMAGE} z[1,16,40,40]: y = Sub(x, z)",
    "add a number": f"{IMAGE}: y = Add(x, <2.7>)",
    "add floats": "x[1,400,64] C[64]: y = Add(x, C)",
    "sub from floats": "x[1,400,64] C[64]: y = Sub(C, x)",
    "mul by floats": "x[1,400,64] C[64]: y = Mul(C, x)",
    "prelu": "x[1,400,64] z[64]: y = PRelu(x, z)",
    "prelu by floats": "x[1,400,64] C[64]: y = PRelu(x, C)",
    "mean": "x[40,7,500]: y = ReduceMean(x, <1,>)",
    "sum": "x[40,6,500]: y = ReduceSum(x, <1,>)",
    "pool": f"{IMAGE}: y = AveragePool<kernel_shape=[2,2]>(x)",
    "padded pool": f"{IMAGE}: y = AveragePool<kernel_shape=[5,7], pads=[2,3,2,3]>(x)",
    "ceiled pool": f"{IMAGE}: y = AveragePool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x)",
    "max pool": f"{IMAGE}: y = MaxPool<kernel_shape=[2,2]>(x)",
    "resize": 'x[1,64,8,8]: y = Resize<mode="linear">(x, , <1.,1,2,2>)',
    "aligned resize": 'x[1,64,6,7]: y = Resize<mode="linear", coordinate_transformation_mode="align_corners">'
    "(x, , <1.,1,3,2>)",
    "two classes": "x[10000,2]: y = Softmax(x)",
    "many classes": "x[40,500]: y = Softmax(x)",
    "rescale": f"{IMAGE}: y = Identity(x)",
    "relu": f"{IMAGE}: y = Relu(x)",
    "leaky relu": LAYERS["leaky relu"],
    "tanh": f"{IMAGE}: y = Tanh(x)",
    "sigmoid": f"{IMAGE}: y = Sigmoid(x)",
}
INT16_IN_FLOATS = {"two classes", "many classes"}  # TensorFlow Lite's tables are several steps off


def samples_of(model, count=2):
    generator = np.random.default_rng(1)
    shapes = [[each.dim_value for each in port.type.tensor_type.shape.dim] for port in model.graph.input]
    return [[generator.standard_normal(shape, np.float32) for shape in shapes] for _ in range(count)]


def wrapped(text, dtype):
    """The float model between quantisations, with int8 weights."""
    model, generator = model_of(text, 21), np.random.default_rng(zlib.crc32(text.encode()))
    graph, nodes, sample = model.graph, list(model.graph.node), samples_of(model, 1)[0]
    (result,), limits = runtime_outputs(model, sample), np.iinfo(dtype)

    def pair(name, values, kind=dtype):
        scale = np.abs(values).max() / np.iinfo(kind).max * generator.uniform(1, 1.2)
        zero_point = 0 if kind == "int16" or name == "W" else generator.integers(-20, 20) + limits.min + 128
        for role, value in (("s", np.float32(scale)), ("z", np.array(zero_point, kind))):
            graph.initializer.append(onnx.numpy_helper.from_array(value, f"{name}_{role}"))
        return [
            onnx.helper.make_node(kind, [source, f"{name}_s", f"{name}_z"], [target])
            for kind, source, target in (
                ("QuantizeLinear", name, f"{name}_q"),
                ("DequantizeLinear", f"{name}_q", f"{name}_r"),
            )
        ]

    weights = [onnx.numpy_helper.to_array(each) for each in graph.initializer if each.name == "W"]
    before = [node for port, values in zip(graph.input, sample, strict=True) for node in pair(port.name, values)]
    before += pair("W", weights[0], "int8") if weights else []
    for node in nodes:
        node.input[:] = [f"{name}_r" if name in ("x", "z", "W") else name for name in node.input]
    after = pair("y", result / 2 if dtype == "uint8" else result)
    del graph.node[:]
    graph.node.extend([*before, *nodes, *after])
    graph.output[0].name = "y_r"
    return model


def in_floats(graph):
    kinds = {node.op.name for node in graph.nodes if node.outputs[0].type.dtype == "float32"}
    return kinds - {"DEQUANTIZE", "RESHAPE", "TRANSPOSE"}


def assert_near(model, samples, rate=1e-4):
    tallies = layer_tallies(model, samples)
    assert len(tallies) > len(model.graph.input)
    for name, tally in tallies.items():
        assert tally.worst <= 1 and tally.differing < max(rate * tally.values, 1), f"{name}: {tally}"


@pytest.mark.parametrize(
    ("form", "activations", "weights"),
    [("QDQ", "QInt8", "QInt8"), ("QDQ", "QUInt8", "QUInt8"), ("QOperator", "QUInt8", "QUInt8")],
)
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_as_onnxruntime_quantises_it(tmp_path, name, form, activations, weights):
    samples = samples_of(model := model_of(LAYERS[name]))
    model = quantized(model, samples, tmp_path, form, activations, weights, per_channel=weights == "QInt8")
    assert_near(model, samples)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("name", BARE)
def test_a_layer_with_scales_of_its_own(name, dtype):
    model = wrapped(BARE[name], dtype)
    # In int16, onnxruntime's float32 is itself a thousandth of a step off, and a bias has no fractions.
    assert_near(
        model,
        samples_of(model),
        1e-4 if dtype == "int8" else 1e-2 if "C[" in BARE[name] or "B[" in BARE[name] else 3e-3,
    )
    assert bool(in_floats(load(model.SerializeToString()))) == (dtype == "int16" and name in INT16_IN_FLOATS)


@pytest.mark.parametrize("board", ["host", "mps2-an386"])
def test_ties_of_floats_and_of_changes_of_scale_go_to_even(board):
    model = parsed(
        """(float[2,150] x) => (int8[2,150] q, int8[2,150] y) <float s = {0.25}, float t = {0.5}, int8 z = {3}> {
        q = QuantizeLinear(x, s, z)  r = DequantizeLinear(q, s, z)  y = QuantizeLinear(r, t, z) }"""
    )
    halves = np.arange(-150, 150, dtype=np.float32).reshape(2, 150) / 8
    found = microkiln.run(load(model.SerializeToString()), board, [halves[None]]).outputs
    np.testing.assert_array_equal([each[0] for each in found], runtime_outputs(model, [halves]), strict=True)


@pytest.mark.parametrize(
    "name",
    ["qdq_conv_stack_drift", "qdq_binary_dense_float_bias", "qdq_padded_pool_finer_scale", "qdq16_tanh_small_range"],
)
def test_models_that_rounding_twice_got_wrong(name):
    path = ROOT / "tests" / "fixtures" / "rounding" / name
    graph, stored = load(path.with_suffix(".onnx")), np.load(path.with_suffix(".npz"))
    assert not in_floats(graph)
    for given, wanted in zip(stored["input_0"], stored["output_0"], strict=True):
        for each in (graph, optimize(graph)):
            np.testing.assert_array_equal(evaluate(each, [given])[0], wanted)


@pytest.mark.parametrize(("scale", "output_scale"), [(2e-4, 3.1e-5), (5e-6, 5e-6), (5e-4, 8e-6)])
@pytest.mark.parametrize(("name", "function"), [("TANH", np.tanh), ("LOGISTIC", lambda x: 1 / (1 + np.exp(-x)))])
def test_an_int16_curve_at_every_input(name, function, scale, output_scale):
    graph = microkiln.parse_graph(f"""
        input %x: int16[256,256] q({scale}, 0)
        %y: int16[256,256] q({output_scale}, 0) = {name}(%x) {{"rounds_once": true}} @0:{name}
        output %y
    """)
    values, (node,) = np.arange(-(2**15), 2**15).reshape(1, 256, 256), graph.nodes
    result = microkiln.run(graph, "host", [values.astype(np.int16)])
    wanted = (function(values * node.inputs[0].scale) / node.output.scale).clip(-(2**15), 2**15 - 1)
    assert result.match and np.abs(result.outputs[0] - wanted).max() < 0.503


def test_a_layers_result_has_the_name_of_its_quantised_value():
    graph = load(wrapped("x[1,4,9] W[4,4,3]: y = Conv(x, W)", "int8").SerializeToString())
    assert [node.output.name for node in optimize(graph).nodes if node.op.name == "CONV_2D"] == ["y_q (transposed)"]


@needs_shared
@pytest.mark.parametrize("form", ["qdq", "qoperator"])
def test_every_layer_of_a_public_model(form):
    path = SHARED / "models" / f"micro_kws_m_static_{form}"
    assert_near(onnx.load(path.with_suffix(".onnx")), [[each] for each in np.load(path.with_suffix(".npz"))["input_0"]])
