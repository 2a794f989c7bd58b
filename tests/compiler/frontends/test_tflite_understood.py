"""What the TensorFlow Lite reader does not understand is refused by name."""

import re

import numpy as np
import pytest
from flatbuffers import flexbuffers

from microkiln.compiler.frontends import load
from microkiln.compiler.ir.tensor import Quantization
from microkiln.compiler.reference import evaluate
from microkiln.errors import Refusal
from tests.support.environment import CASES, needs_litert
from tests.support.subgraphs import Model, packed

pytestmark = needs_litert
FLOATS = "float32", (2, 4)


def assert_refused(content, message):
    with pytest.raises(Refusal, match=re.escape(message)):
        load(content)


def one(name, count=1, output=FLOATS, **options):
    main = (model := Model()).subgraph()
    main.outputs(main.add(name, [main.input(*FLOATS) for _ in range(count)], output, **options))
    return model, main.table


@pytest.mark.parametrize(
    ("name", "count", "options", "message"),
    [
        ("RELU", 2, {}, "its input 1 is not supported"),
        ("ADD", 2, {"options": "MulOptions", "fusedActivationFunction": 1}, "option fused_activation_function is not"),
        ("PACK", 2, {"options": "PackOptions", "valuesCount": 3}, "its option values_count does not fit its tensors"),
        ("SHAPE", 1, {"options": "ShapeOptions", "outType": 4}, "its option out_type does not fit its tensors"),
        ("FULLY_CONNECTED", 2, {"options": "FullyConnectedOptions", "quantSpec": [1]}, "field 5 of a newer schema"),
    ],
)
def test_an_option_or_input(name, count, options, message):
    assert_refused(one(name, count, **options)[0].content(), message)


def test_a_diagonal_lstm():
    model = Model().schema.ModelT.InitFromPackedBuf((CASES / "lstm_state_batch2.tflite").read_bytes())
    (options,) = (op.builtinOptions for op in model.subgraphs[0].operators if hasattr(op.builtinOptions, "cellClip"))
    options.diagonalRecurrentTensors = True
    assert_refused(packed(model), "its option diagonal_recurrent_tensors is not supported")


def test_versions():
    model, _ = one("RELU")
    model.model.operatorCodes[0].version = 3
    assert load(model.content()).nodes
    model.model.operatorCodes[0].version = 4
    assert_refused(model.content(), "its version 4 is newer than 3")
    model.model.version = 4
    assert_refused(model.content(), "its schema has version 4")


def test_an_option_of_a_custom_operator():
    main = (model := Model()).subgraph()
    main.outputs(main.add("CUSTOM", [main.input("int16", (4,))], ("int16", (4,))))
    model.model.operatorCodes[0].customCode = "SignalDelay"
    known = {"delay_length": 2, "T": 7, "_note": "text"}
    main.table.operators[0].customOptions = list(flexbuffers.Dumps(known))
    assert load(model.content()).states
    main.table.operators[0].customOptions = list(flexbuffers.Dumps(known | {"fill": "edge"}))
    assert_refused(model.content(), "its option fill is not supported")


def test_data_in_another_file():
    model, main = one("ADD", 2)
    main.tensors[main.inputs.pop()].externalBuffer = 1
    assert_refused(model.content(), "tensor 't0_1' has its data in another file")


def test_a_zero_point_for_each_channel_with_one_scale():
    main = (model := Model()).subgraph()
    main.outputs(
        main.add("DEQUANTIZE", [main.input("int8", (2, 4), quantization=Quantization((1.0,), (0, 1)))], FLOATS)
    )
    assert_refused(model.content(), "one scale but several zero points")


def blockwise(kind="BlockwiseQuantization", **changes):
    main = (model := Model()).subgraph()
    steps = main.constant([[1, 2, 3, 4], [5, 6, 7, 8]], "int8", Quantization((9.0,), (0,)))
    details, given = getattr(model.schema, f"{kind}T")(), main.table.tensors[steps].quantization
    details.scales, details.blockSize = main.constant([[1, 2], [4, 0.5]], "float16"), 2
    details.zeroPoints = main.constant([[0, 1], [2, 3]], "int32")
    vars(details).update(changes)
    given.details, given.detailsType = details, getattr(model.schema.QuantizationDetails, kind)
    main.outputs(main.add("ADD", [main.input(*FLOATS), main.add("DEQUANTIZE", [steps], FLOATS)], FLOATS))
    return model.content()


def test_blockwise_scales_and_zero_points():
    assert evaluate(load(blockwise()), [np.zeros((2, 4), np.float32)])[0].tolist() == [[1, 2, 4, 6], [12, 16, 2, 2.5]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kind": "CustomQuantization"}, "tensor 't0_0' has custom quantisation"),
        ({"kind": "MultiAxisQuantization"}, "has scales along several axes"),
        ({"blockShape": [2, 1]}, "has blocks along several axes"),
        ({"blockSize": 4}, "has [2, 1] blocks, which 't0_2', int32[2,2], does not fit"),
    ],
)
def test_other_quantisation_details(changes, message):
    assert_refused(blockwise(**changes), message)


@pytest.mark.parametrize(("shape", "signature"), [((2, 5), None), ((4, 2), None), ((3,), None), ((1, 1), [-1, 1])])
def test_an_output_that_is_not_as_declared(shape, signature):
    model, main = one("RELU", output=("float32", shape))
    main.tensors[1].shapeSignature = signature
    assert_refused(model.content(), "but its operators make float32[2,4]")


@pytest.mark.parametrize(("shape", "signature"), [((), None), ((1, 4), None), ((7, 4), [-1, 4]), ((1, 2, 4), None)])
def test_a_stale_output_shape(shape, signature):
    model, main = one("RELU", output=("float32", shape))
    main.tensors[1].shapeSignature = signature
    assert load(model.content()).outputs[0].tensor.shape == (2, 4)


def test_other_input_shapes_outdate_the_outputs():
    assert load(one("RELU")[0].content(), input_shapes="input_0:[3,5]").outputs[0].tensor.shape == (3, 5)
