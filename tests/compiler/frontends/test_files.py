"""Files as they come, and the options that change a model's ports."""

import numpy as np
import pytest

import microkiln
from microkiln.compiler.ir.tensor import Quantization
from microkiln.compiler.numerics.noise import seeded_inputs
from microkiln.compiler.passes import optimize
from microkiln.compiler.reference import evaluate
from microkiln.errors import Refusal
from tests.support.environment import CASES, EXAMPLE, needs_litert
from tests.support.oracle import litert_outputs
from tests.support.subgraphs import Model
from tests.support.unusual_files import int4_weights, sparse_weights

CONTENT = EXAMPLE.read_bytes()
HEX = ",\n".join(", ".join(f"0x{byte:02x}" for byte in CONTENT[at : at + 12]) for at in range(0, len(CONTENT), 12))
XXD = f"unsigned char digits_tflite[] = {{\n{HEX}\n}};\nunsigned int digits_tflite_len = {len(CONTENT)};\n"
OCTAL = "".join(chr(byte) if chr(byte).encode().isalpha() or byte in b"/*{,#" else f"\\{byte:03o}" for byte in CONTENT)
ESCAPED = "\n".join(f'"\\x{byte:x}" /* " */' for byte in CONTENT).replace('\\xa"', '\\n"').replace("\\x22", '\\"')
SIGNED = ",".join(map(str, np.frombuffer(CONTENT, np.int8)))


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("m.h", XXD.encode()),
        ("m.inc", HEX.encode()),
        ("m.c", XXD.replace("\n", "\r\n").encode("utf-8-sig")),
        ("m.CPP", XXD.encode("utf-16")),
        ("m.cc", f'#include "m.h"\n// {{1}}\nnamespace a {{ const char *s[] = {{"}}"}};\n{XXD}}}'.encode()),
        ("m.c", f"alignas(16) const int8_t m[] = /* caf\xe9 */ {{{SIGNED}, // end\n}};".encode("latin-1")),
        ("m.cc", f'const char *name = "m", model[] = {{"{OCTAL}"}};'.encode()),
        ("m.h", f"const char model[] =\n{ESCAPED};".encode()),
    ],
    ids=["xxd", "bare", "windows", "utf-16", "namespace", "signed", "string", "strings"],
)
def test_a_c_array_is_the_same_model(tmp_path, name, source):
    (tmp_path / name).write_bytes(source)
    assert microkiln.load(tmp_path / name).file_hash == microkiln.load(EXAMPLE).file_hash


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("extern const unsigned char model[];", "it has no array of bytes that is a TensorFlow Lite model"),
        (XXD + XXD, "it has 2 models"),
        (XXD[:5000], "the file is truncated"),
        (XXD.replace("0x33,", "0x33, 0x100,", 1), "value 9 of its array, '0x100', is not a byte"),
        (r'char m[] = "\0\0\0\0TFL3\x100";', "character 9 of its string is not a byte"),
    ],
    ids=["none", "two", "cut", "wide", "wide-string"],
)
def test_a_bad_c_array_is_refused(tmp_path, source, reason):
    (tmp_path / "m.h").write_text(source)
    with pytest.raises(Refusal, match=reason):
        microkiln.load(tmp_path / "m.h")


def assert_agrees_with_litert(content, tolerance=0):
    inputs = seeded_inputs(microkiln.load(content), 3, 0)
    expected = [np.stack(each) for each in zip(*litert_outputs(content, zip(*inputs, strict=True)), strict=True)]
    assert len(np.unique(expected[0])) > 5
    assert microkiln.run(content, "host", inputs, expect=expected, tolerance=tolerance).match


@needs_litert
def test_int4_weights():
    assert_agrees_with_litert(int4_weights().content())


@needs_litert
def test_sparse_weights_in_blocks():
    assert_agrees_with_litert(sparse_weights().content())


@pytest.mark.parametrize("name", ["net_mobile_float_io", "net_uint8_io"])
def test_io_type_drops_the_conversions(name):
    whole, core = microkiln.load(CASES / f"{name}.tflite"), microkiln.load(CASES / f"{name}.tflite", io_type="int8")
    first, *inner, last = whole.nodes
    assert [node.op for node in core.nodes] == [node.op for node in inner]
    assert [port.name for port in (*core.inputs, *core.outputs)] == [p.name for p in (*whole.inputs, *whole.outputs)]
    (given,) = seeded_inputs(whole, 1, 0)
    result = microkiln.run(CASES / f"{name}.tflite", "host", first.op.evaluate(first, [given[0]]), io_type="int8")
    np.testing.assert_array_equal(last.op.evaluate(last, result.outputs[0]), evaluate(whole, given))


def test_io_type_refuses_a_model_that_computes_in_float():
    with pytest.raises(Refusal, match=r"is float32\[.*no mere conversion of int8"):
        microkiln.load(CASES / "float16_weights.tflite", io_type="int8")


def test_input_shapes_set_an_open_batch():
    path = CASES / "open_batch_reshape.tflite"
    (port,), answers = microkiln.load(path).inputs, np.load(path.with_suffix(".npz"))
    given, expected = (answers[key][:2].swapaxes(0, 1) for key in ("input_0", "output_0"))
    shapes = f"{port.tensor.name}:{list(given.shape[1:])}"
    assert microkiln.run(path, "host", [given], expect=[expected], input_shapes=shapes).match


@pytest.mark.parametrize(
    ("shapes", "reason"),
    [
        ("image=[1,8,8,1]", "cannot read the input shapes"),
        ("picture:[1,8,8,1]", "there is no input 'picture' to give a shape; the inputs are 'image'"),
        ("image:[8,8]", "has 4 dimensions"),
        ("image:[0,8,8,1]", "must be of positive integers"),
        ("image:[1,8,8,3]", "do not fit an input of 3 channels"),
    ],
)
def test_bad_input_shapes_are_refused(shapes, reason):
    with pytest.raises(Refusal, match=reason):
        microkiln.load(EXAMPLE, input_shapes=shapes)


@needs_litert
def test_an_operator_code_that_fills_only_the_newer_field():
    main = (model := Model()).subgraph()
    main.outputs(main.add("MUL", [main.input("float32", (8,)), main.input("float32", (8,))], ("float32", (8,))))
    model.model.operatorCodes[0].deprecatedBuiltinCode = 0  # which by itself means ADD
    assert_agrees_with_litert(model.content())


@needs_litert
def test_weights_that_are_dequantised_for_one_layer_stay_int8():
    main, values = (model := Model()).subgraph(), np.random.default_rng(0).integers(-127, 128, (8, 16))
    weights = main.add("DEQUANTIZE", [main.constant(values, "int8", Quantization((0.25,), (0,)))], ("float32", (8, 16)))
    operands = [main.input("float32", (1, 16)), weights, -1]
    main.outputs(main.add("FULLY_CONNECTED", operands, ("float32", (1, 8)), options="FullyConnectedOptions"))
    (layer,) = optimize(microkiln.load(model.content())).nodes
    assert layer.inputs[1].type.dtype == "int8"
    assert_agrees_with_litert(model.content(), 1e-3)
