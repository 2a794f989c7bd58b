"""Past a limit, a small file is refused by that limit's name, in little memory."""

import itertools
import tracemalloc

import numpy as np
import pytest
import tflite

import microkiln
from microkiln import Port, Tensor, TensorType
from microkiln.compiler.frontends.c_array import array_in
from microkiln.compiler.ir import limits
from microkiln.compiler.ir.verifier import InvalidGraph
from microkiln.compiler.project.tflite.flatbuffer import FileOperator, serialize
from microkiln.errors import Refusal
from tests.support.environment import needs_litert
from tests.support.subgraphs import Model

HEADER = '<ir_version: 10, opset_import: ["" : 18, "own" : 1]>'


def assert_refused(model, message):
    tracemalloc.start()
    try:
        with pytest.raises(Refusal, match=message):
            microkiln.load(model)
        assert tracemalloc.get_traced_memory()[1] < 900 << 20
    finally:
        tracemalloc.stop()


def hollow(path, size):
    with path.open("wb") as file:
        file.truncate(size)
    return path


def onnx_file(body, functions="", inputs="float[1] x"):
    parser = pytest.importorskip("onnx.parser")
    return parser.parse_model(f"{HEADER} model ({inputs}) => (float[1] y) {{ {body} }} {functions}").SerializeToString()


@pytest.mark.parametrize(
    ("name", "size", "limit"), [("a.tflite", 2**32, 256), ("a.onnx", 2**32, 256), ("a.h", 2**26, 32)]
)
def test_a_large_file(tmp_path, name, size, limit):
    assert_refused(hollow(tmp_path / name, size), f"limit of {limit} MiB")


def test_many_operators():
    x, y = (Tensor(name, TensorType("float32", (1,))) for name in "xy")
    assert_refused(
        serialize([Port("x", x)], [Port("y", y)], [FileOperator("NEG", [x], [y])] * 20_001), "limit of 20,000"
    )


def test_a_large_tensor():
    x, y = (Tensor(name, TensorType("float32", (2**28 + 1,))) for name in "xy")
    assert_refused(serialize([Port("x", x)], [Port("y", y)], [FileOperator("NEG", [x], [y])]), "limit of 1 GiB")


@needs_litert
def test_many_large_variables():
    main = (model := Model()).subgraph()
    variables = [main.tensor("int8", (2**28 + 1,)) for _ in range(64)]
    for tensor in main.table.tensors:
        tensor.isVariable = True
    main.outputs(*variables)
    assert_refused(model.content(), "limit of 512 MiB")


def unary(name, count=1, inputs=1):
    main = (model := Model()).subgraph()
    given = [main.input("float32", (1,))] * inputs
    main.outputs(*(main.add(name, given, ("float32", (1,))) for _ in range(count)))
    return model, main


def many_operands():
    return unary("ADD_N", inputs=200_001)[0]


def many_ports():
    model, main = unary("NEG")
    main.table.outputs *= 4096
    return model


def many_dimensions():
    model, main = unary("NEG")
    main.table.tensors[0].shape = [1] * 17
    return model


def a_shared_name():
    """Each of its readings counts."""
    model, _ = unary("NEG", 100)
    (code := model.model.operatorCodes[0]).builtinCode = code.deprecatedBuiltinCode = tflite.BuiltinOperator.CUSTOM
    code.customCode, model.model.subgraphs[0].operators = "a" * 2**20, model.model.subgraphs[0].operators[:1] * 100
    return model


def shared_weights():
    main = (model := Model()).subgraph()
    main.outputs(main.add("ADD_N", [main.input("float32", (2**18,))] + [zeros(main, 2**18)] * 513, ("float32", ())))
    return model


def zeros(main, *shape):
    return main.constant(np.zeros(shape), "float32")


def a_large_product():
    main = (model := Model()).subgraph()
    main.outputs(main.add("BATCH_MATMUL", [zeros(main, 1025, 1025)] * 2, ("float32", ())))
    return model


def large_zeros():
    main = (model := Model()).subgraph()
    main.outputs(main.add("ZEROS_LIKE", [main.input("int8", (2**29,))], ("int64", ())))
    return model


def a_long_empty_tensor():
    model, main = unary("NEG")
    main.table.tensors[0].shape = [0, 2**20, 2**20]
    return model


@needs_litert
@pytest.mark.parametrize(
    ("build", "message"),
    [
        (many_operands, "limit of 200,000"),
        (many_ports, "limit of 4,096"),
        (many_dimensions, "more dimensions than the limit of 16"),
        (a_shared_name, "more fields than the limit of 2,000,000"),
        (shared_weights, "limit of 512 MiB"),
        (a_large_product, "more steps to compute than the limit of 1,073,741,824"),
        (large_zeros, "limit of 512 MiB"),
        (a_long_empty_tensor, "limit of 1 GiB"),
    ],
)
def test_too_much_in_a_small_tflite_file(build, message):
    assert_refused(build().content(), message)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = RNN<hidden_size = 1>(x, w, w)", "limit of 20,000"),
        ("a = Reshape(z, row)  y = Add(z, a)", "limit of 16,777,216 values"),
        ('y = Einsum<equation = "ia,ja,ka->">(z, z, z)', "Einsum.*not supported"),
        ("n = Constant<value_ints = [1100, 1100]>()  a = ConstantOfShape(n)  y = MatMul(a, a)", "more steps"),
        ("a = Cast<to = 7>(z)  y = ConstantOfShape(a)", "more dimensions than the limit of 16"),
    ],
    ids=["steps", "broadcast", "einsum", "product", "rank"],
)
def test_too_much_in_a_small_onnx_file(body, message):
    start = "w = Constant<value = float[1,1,1] {1}>()  row = Constant<value_ints = [1, -1]>()"
    start += "  column = Constant<value_ints = [60000, 1]>()  z = ConstantOfShape(column)"
    assert_refused(onnx_file(f"{start} {body}", inputs="float[1000000,1,1] x"), message)


def test_onnx_ranks_do_not_double_after_a_refused_node():
    gathers = " ".join(f"t{n + 1} = Gather(t{n}, t{n})" for n in range(40))
    assert_refused(onnx_file(f"t0 = BitwiseNot(x) {gathers} y = Neg(t40)", inputs="int64[1,1] x"), "limit of 16")


@pytest.mark.parametrize("value", ["value: tensor = @k", "value = float[1] {1}"])
def test_onnx_constants_count_each_time_that_they_are_inlined(value, monkeypatch):
    onnx = pytest.importorskip("onnx")
    constants = " ".join(f"t{n} = Constant<{value}>()" for n in range(10))
    function = f'<domain: "own", opset_import: ["" : 18]> f <k> (x) => (y) {{ {constants} y = Neg(x) }}'
    model = onnx.load_model_from_string(onnx_file("y = own.f<k = float[1] {1}>(x) " * 10, function))
    for node in (model.graph.node[0], model.functions[0].node[0])[: 1 + ("@" not in value)]:
        node.attribute[0].t.raw_data = bytes(2**16)
    monkeypatch.setattr(limits, "CONSTANT_BYTES", limits.CONSTANT_BYTES._replace(most=2**19))
    monkeypatch.delattr("onnx.inliner.inline_local_functions")
    assert_refused(model.SerializeToString(), "limit of 512 MiB")


def test_an_endless_string_takes_no_time():
    with pytest.raises(InvalidGraph, match="no array"):
        array_in(b'"' + b'\\"' * 10**6)


def test_many_onnx_nodes():
    assert_refused(onnx_file("y = Neg(x) " * 20_001), "limit of 20,000")


@pytest.mark.parametrize(("levels", "calls", "message"), [(12, 8, "limit of 20,000"), (17, 1, "limit of 16")])
def test_onnx_functions_that_call_each_other(levels, calls, message):
    def function(level):
        names = ["x", *(f"t{n}" for n in range(calls - 1)), "y"]
        callee = f"own.f{level - 1}" if level else "Neg"
        body = " ".join(f"{after} = {callee}({before})" for before, after in itertools.pairwise(names))
        return f'<domain: "own", opset_import: ["" : 18, "own" : 1]> f{level} (x) => (y) {{ {body} }}'

    assert_refused(onnx_file(f"y = own.f{levels - 1}(x)", " ".join(map(function, range(levels)))), message)


def test_onnx_fields_are_counted_before_they_are_parsed(monkeypatch):
    content = onnx_file("y = Neg(x) " * 300)
    monkeypatch.setattr("microkiln.compiler.ir.limits.FIELDS", limits.FIELDS._replace(most=1000))
    monkeypatch.delattr("onnx.load_model_from_string")
    assert_refused(content, "more fields than the limit of 1,000")


def test_deep_onnx_branches():
    body = "y = Neg(x)"
    for _ in range(17):
        body = f"y = If<then_branch = g () => (float[1] y) {{ {body} }}>(x)"
    assert_refused(onnx_file(body), "limit of 16")


def test_large_onnx_tensors():
    assert_refused(onnx_file("y = Neg(x)", inputs="float[1,268435457] x"), "limit of 67,108,864 values")
    shape = "s = Constant<value_ints = [{}]>() "
    assert_refused(onnx_file(shape.format(2**31) + "y = Expand(x, s)"), "limit of 1,073,741,824 values")
    zeros = " ".join(f"z{n} = ConstantOfShape(s)" for n in range(1000))
    assert_refused(onnx_file(f"{shape.format(2**23)} {zeros} y = Neg(x)"), "limit of 512 MiB")


def test_large_external_data(tmp_path):
    onnx = pytest.importorskip("onnx")
    model = onnx.load_model_from_string(onnx_file("y = Add(x, w)"))
    weights = model.graph.initializer.add(name="w", data_type=onnx.TensorProto.FLOAT, dims=[2**28])
    weights.data_location = onnx.TensorProto.EXTERNAL
    weights.external_data.add(key="location", value=hollow(tmp_path / "w.bin", 2**32).name)
    (tmp_path / "a.onnx").write_bytes(model.SerializeToString())
    assert_refused(tmp_path / "a.onnx", "limit of 512 MiB")
