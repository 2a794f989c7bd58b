"""What the ONNX reader does not understand is refused by name."""

import re

import numpy as np
import pytest

from microkiln.compiler.frontends import load
from microkiln.compiler.frontends.onnx.understood import NEWEST_OPSET
from microkiln.compiler.reference import evaluate
from microkiln.errors import Refusal
from tests.support.onnx_cases import CASES
from tests.support.onnx_models import model_of, onnx, parsed

WINDOW = "x[1,2,6,6] W[2,2,3,3]: y = "
STEPS = "x[3,1,2] W[1,4,2] R[1,4,4]: y = "


def assert_refused(model, message, **options):
    with pytest.raises(Refusal, match=re.escape(message)):
        load(model.SerializeToString(), **options)


def test_no_operator_ignores_an_attribute():
    tried = set()
    for opset, text in ((opset, text) for opset, texts in CASES.items() for text in texts):
        for index, kind in enumerate(node.op_type for node in model_of(text, opset).graph.node):
            if kind not in tried:
                tried.add(kind)
                (model := model_of(text, opset)).graph.node[index].attribute.add(name="novel", type=2, i=1)
                assert_refused(model, "its attribute novel is not supported")
    assert len(tried) > 100


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x[2]: y = Relu(x, x)", "its input 1 is not supported"),
        ("x[2] W[2,2]: t = Trilu<lower = 1>(W); y = Add(x, t)", "its attribute lower is not supported"),
        ("x[2]: y = Elu<alpha = 1.0, alpha = 2.0>(x)", "it has the attribute alpha twice"),
        ('x[2]: y = Gelu<approximate = "sigmoid">(x)', "its approximate 'sigmoid' is not supported"),
        ("x[2]: y = LpNormalization<p = 3>(x)", "its p 3 is not supported"),
        ("x[2]: y = Mod<fmod = 2>(x, x)", "its fmod 2 is not supported"),
        ("x[2]: y = Flatten<axis = 3>(x)", "its axis 3 is outside 1 dimensions"),
        ("x[4]: y, z = Split<num_outputs = 4>(x)", "its num_outputs is not 2"),
        ('x[1,4,2,2]: y = DepthToSpace<blocksize = 2, mode = "RCD">(x)', "its mode 'RCD' is not supported"),
        (WINDOW + 'Conv<auto_pad = "SAME">(x, W)', "its auto_pad 'SAME' is not supported"),
        (WINDOW + "Conv<strides = [2]>(x, W)", "its attribute strides has 1 values, not 2"),
        (WINDOW + "Conv<kernel_shape = [2, 2]>(x, W)", "its kernel_shape [2, 2] is not that of [2, 2, 3, 3]"),
        (WINDOW + "MaxPool<kernel_shape = [2, 2], count_include_pad = 1>(x)", "its attribute count_include_pad is"),
        (STEPS + 'RNN<direction = "backward">(x, W, R)', "its direction 'backward' is not supported"),
        (STEPS + "RNN<hidden_size = 5>(x, W, R)", "its hidden_size is not the 4 of its weights"),
        ("x[2]: y = QuantizeLinear<precision = 10>(x, <0.1>)", "its precision is float16, not float32"),
        ("x[1,2,3] S[2,3]: y = BatchNormalization(x, S, S, S, S)", "it has 6 scales for [1, 2, 3]"),
    ],
)
def test_a_form_that_is_not_understood(text, message):
    assert_refused(model_of(text, 23), message)


def test_attributes_that_change_nothing_pass():
    text = 'x[2]: t = Cast<to = 1, saturate = 0>(x); y = Dropout<seed = 3, __origin = "tool">(t, <0.5>)'
    assert evaluate(load(model_of(text, 21).SerializeToString()), [np.float32([1, 2])])[0].tolist() == [1, 2]


def test_opsets():
    model = model_of("x[2]: t = Relu(x); y = com.microsoft.Gelu(t)")
    model.opset_import.add(domain="unused", version=9)
    assert len(load(model.SerializeToString()).nodes) == 2
    model.opset_import[1].version = 2
    assert_refused(model, "version 2 of com.microsoft is not supported")
    model.opset_import[0].version = 999
    assert_refused(model, f"(Relu): opset 999 may have changed it; export the model with opset {NEWEST_OPSET} or older")
    model.opset_import.add(domain="ai.onnx", version=12)
    assert_refused(model, "it names both opset 12 and opset 999")


def test_a_sparse_constant():
    model = model_of("x[2]: y = Add(x, w)")
    model.graph.sparse_initializer.add(dims=[2], values=onnx.numpy_helper.from_array(np.float32([1]), "w"))
    assert_refused(model, "its constant 'w' is sparse")


@pytest.mark.parametrize(
    ("ports", "message"),
    [
        ("(float[2,3] x) => (float[2,4] y)", "its output 'y' is declared as [2, 4], but its operators make [2, 3]"),
        ("(float[N,3] x) => (float[N,3,1] y)", "is declared as [?, 3, 1], but its operators make [1, 3]"),
        ("(float[2,3] x) => (int32[2,3] y)", "its output 'y' is declared as int32, but its operators make float32"),
        ("(float[2,3] x) => (seq(float[2,3]) y)", "'y' is a sequence_type, which is not supported"),
    ],
)
def test_an_output_that_is_not_as_declared(ports, message):
    assert_refused(parsed(f"{ports} {{ y = Relu(x) }}"), message)


@pytest.mark.parametrize(
    ("ports", "shapes", "shape"),
    [
        ("(float[N,3] x) => (float[8,3] y)", None, (1, 3)),
        ("(float[1,3] x) => (float[1,3] y)", "x:[2,5]", (2, 5)),
        ("(float[2,3] x) => (float[A,?] y)", None, (2, 3)),
    ],
)
def test_declared_sizes_that_are_open_or_outdated(ports, shapes, shape):
    graph = load(parsed(f"{ports} {{ y = Relu(x) }}").SerializeToString(), input_shapes=shapes)
    assert graph.outputs[0].tensor.shape == shape


def with_function(call, opset):
    function = f'<domain: "mine", opset_import: ["" : {opset}]> f <axis: int = 0> (a) => (b)'
    return parsed(
        f"(float[2,2] x) => (float[2,2] y) {{ y = {call} }} {function} {{ b = Softmax<axis: int = @axis>(a) }}"
    )


@pytest.mark.parametrize(("call", "row"), [("mine.f(x)", [0.5, 0.5]), ("mine.f<axis = 1>(x)", [0, 1])])
def test_a_function_has_its_defaults(call, row):
    (found,) = evaluate(load(with_function(call, 18).SerializeToString()), [np.float32([[0, 200], [0, 200]])])
    assert found.tolist() == [row, row]


def test_a_function_of_another_opset():
    assert_refused(with_function("mine.f(x)", 11), "its function 'f' is of opset 11, and the model of opset 18")
