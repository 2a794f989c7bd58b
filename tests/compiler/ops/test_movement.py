"""The operators that move values: the reference against its oracles, and the kernels against the reference."""

import numpy as np
import pytest

import microkiln
from microkiln.compiler.frontends.text import parse_graph
from microkiln.compiler.ir.printer import print_graph
from microkiln.compiler.ir.tensor import Tensor, TensorType
from microkiln.compiler.reference import evaluate
from tests.support.checks import STRICT_FLAGS, assert_matches_reference
from tests.support.environment import needs_arm_gcc, needs_litert, needs_tflite_micro
from tests.support.oracle import litert_outputs, micro_outputs
from tests.support.random_files import builtin, file_of, integers, like
from tests.support.random_movement import ORACLES, RandomMovement

TRAPPING = (*STRICT_FLAGS, "-O0", "-fsanitize=undefined", "-fsanitize-trap=undefined")


def assert_equal_to(oracle, nodes, inputs):
    content = file_of(nodes)
    graph, samples = microkiln.load(content), list(zip(*inputs, strict=True))
    samples = [[np.asarray(value) for value in sample] for sample in samples]
    for sample, expected in zip(samples, oracle(content, samples), strict=True):
        for index, (found, wanted) in enumerate(zip(evaluate(graph, sample), expected, strict=True)):
            np.testing.assert_array_equal(found, wanted, err_msg=f"output {index}", strict=True)


@needs_tflite_micro
@needs_litert
@pytest.mark.parametrize("kind", ORACLES)
def test_against_the_oracles(kind):
    random = RandomMovement(1)
    for oracle, dtypes in zip((micro_outputs, litert_outputs), ORACLES[kind], strict=True):
        if nodes := [node for dtype in dtypes for node in random.nodes(kind, dtype, 10)]:
            assert_equal_to(oracle, nodes, random.samples(nodes))


def every_form(seed, share=1):
    random = RandomMovement(seed)
    forms = [(kind, dtype) for kind, (some, others) in ORACLES.items() for dtype in (*some, *others)]
    nodes = [node for form in forms[seed % share :: share] for node in random.nodes(*form, 1)]
    return microkiln.load(file_of(nodes)), random.samples(nodes)


@pytest.mark.parametrize(
    ("seed", "share", "board", "options"),
    [
        (2, 1, "host", {"flags": TRAPPING}),
        (3, 3, "generic-m0plus", {}),
        pytest.param(4, 3, "mps2-an386", {"toolchain": "gcc"}, marks=needs_arm_gcc),
    ],
)
def test_kernels(seed, share, board, options):
    graph, inputs = every_form(seed, share)
    assert_matches_reference(graph, board, inputs=inputs, **options)


@needs_litert
def test_they_are_written_back_to_a_file():
    random = RandomMovement(6)
    kinds = ["transpose", "tile", "depth_and_space", "space_to_batch", "batch_to_space", "mirror_pad", "bilinear"]
    nodes = [node for kind in (*kinds, "gather", "dynamic_slice") for node in random.nodes(kind, "int8", 4)]
    graph, inputs = microkiln.load(file_of(nodes)), [np.asarray(each[0]) for each in random.samples(nodes)]
    (content,) = microkiln.compile(graph, board="host", project="tflite").files.values()
    np.testing.assert_equal(next(litert_outputs(content, [inputs])), evaluate(graph, inputs))


def test_they_survive_the_text_form():
    graph, _ = every_form(5)
    assert [node.op for node in parse_graph(print_graph(graph)).nodes] == [node.op for node in graph.nodes]


@needs_litert
def test_what_is_made_from_shapes():
    data = Tensor("data", TensorType("float32", (2, 1, 3)))
    floats = [Tensor.constant("bound", np.array(value, np.float32)) for value in (0.3, 4, 0.1)]
    vector = integers([0] * 3)
    nodes = [
        builtin("SHAPE", [data], [like(vector, [3])], "ShapeOptions", OutType=2),
        builtin("RANK", [data], [like(vector, [])]),
        builtin("ZEROS_LIKE", [data], [like(data, data.shape)]),
        builtin("RANGE", map(integers, (9, 1, -3)), [like(vector, [3])]),
        builtin("RANGE", floats, [like(data, [37])]),
        builtin("BROADCAST_ARGS", [integers([4, 1, 3]), integers([2, 1])], [like(vector, [3])]),
    ]
    assert_equal_to(litert_outputs, nodes, [np.ones((1, *data.shape), np.float32)])


GATHER = "graph g\ninput %x: int8[3,2]\ninput %i: int64[1]\n%y: int8[1,2] = GATHER(%x, %i)\noutput %y"


@pytest.mark.parametrize("index", [-1, 3, 2**32 + 1])
def test_an_index_out_of_range_fails(index):
    graph, inputs = parse_graph(GATHER), [np.zeros((1, 3, 2), np.int8), np.array([[index]])]
    with pytest.raises(microkiln.MicrokilnError, match=r"-3|E_DATA"):
        assert_matches_reference(graph, "host", inputs=inputs)
    with pytest.raises(microkiln.MicrokilnError, match=f"its index {index} is outside 0 to 2"):
        evaluate(graph, [array[0] for array in inputs])


def test_a_constant_index_out_of_range_is_refused():
    with pytest.raises(microkiln.MicrokilnError, match="its index 3 is outside 0 to 2"):
        parse_graph(GATHER.replace("input %i: int64[1]", "const %i: int64[1] = [3]"))
