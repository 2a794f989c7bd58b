"""A tensor that bears a name from a .tflite file has LiteRT's values for that name."""

import numpy as np
import pytest

from microkiln.compiler.frontends import load
from microkiln.compiler.frontends.names import Names
from microkiln.compiler.numerics.noise import seeded_inputs
from microkiln.compiler.reference import trace
from tests.support import unusual_files
from tests.support.environment import CASES, needs_litert

pytestmark = needs_litert
MODELS = "causal_dilated_conv1d", "open_batch_dilated_conv2d", "space_to_batch_padding", "net_attention"


def litert_tensors(content, inputs):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    session = Interpreter(
        model_content=content,
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    session.allocate_tensors()
    for details, values in zip(session.get_input_details(), inputs, strict=True):
        session.set_tensor(details["index"], values)
    session.invoke()
    return {each["name"]: session.get_tensor(each["index"]) for each in session.get_tensor_details() if each["name"]}


def assert_names_are_true(content, graph):
    inputs = [samples[0] for samples in seeded_inputs(graph, 1, 0)]
    theirs, ours = litert_tensors(content, inputs), trace(graph, inputs)
    assert len({tensor.name for tensor in ours}) == len(ours)
    assert all(port.tensor.name in theirs for port in graph.outputs)
    for tensor, values in ours.items():
        if (expected := theirs.get(tensor.name)) is not None:
            assert (values.dtype, values.size) == (expected.dtype, expected.size), tensor.name
            most = 1e-3 if values.dtype.kind == "f" else 2  # LiteRT rounds some layers in another way
            np.testing.assert_allclose(*(np.float64(each).ravel() for each in (values, expected)), atol=most)


@pytest.mark.parametrize("name", MODELS)
def test_converted_models(name):
    content = (CASES / f"{name}.tflite").read_bytes()
    assert_names_are_true(content, load(content))


@pytest.mark.parametrize("make", [unusual_files.one_hot_and_sign, unusual_files.parts_of_a_spectrum])
def test_operators_of_several_steps(make):
    content = make().content()
    assert_names_are_true(content, load(content))


def test_a_derived_name_is_never_the_files():
    names = Names({"x", "x (pad)"})
    assert [names.derive("x", "pad") for _ in range(2)] == ["x (pad 2)", "x (pad 3)"]
