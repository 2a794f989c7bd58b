"""Variables, branches and loops, against LiteRT."""

import numpy as np
import pytest

import microkiln
from microkiln.compiler.ir.tensor import Quantization
from microkiln.compiler.ops.control import While
from microkiln.errors import CheckFailed, Refusal
from tests.support.checks import assert_matches_reference
from tests.support.environment import CASES, needs_litert
from tests.support.oracle import litert_outputs
from tests.support.subgraphs import Model
from tests.support.unusual_files import (
    COUNT,
    TRUTH,
    VECTOR,
    branching,
    counting_down,
    growing,
    loop,
    nested_loops,
    swapping,
)

VECTORS = np.random.default_rng(0).integers(-8, 8, (6, 4)).astype(np.float32)
COUNTS = np.array([[3], [0], [1], [5], [2], [4]], np.int32)


def assert_agrees(model, *inputs):
    content = model.content()
    expected = [np.stack(each) for each in zip(*litert_outputs(content, zip(*inputs, strict=True)), strict=True)]
    graph = microkiln.load(content)
    assert microkiln.run(graph, "host", list(inputs), expect=expected, tolerance=0).match
    assert_matches_reference(microkiln.parse_graph(str(graph)), "mps2-an386", inputs=list(inputs))
    return graph


@needs_litert
def test_variables_that_swap_or_take_the_input():
    assert len(assert_agrees(swapping(), VECTORS).states) == 3  # and a constant


@needs_litert
def test_a_branch_changes_a_variable():
    assert_agrees(branching(), VECTORS, COUNTS)


@needs_litert
def test_nested_loops_whose_steps_depend_on_the_input():
    assert_agrees(nested_loops(), COUNTS, VECTORS)


@needs_litert
def test_a_loop_whose_shapes_change_is_unrolled_or_refused():
    assert assert_agrees(growing(3), VECTORS).outputs[0].tensor.shape == (32,)
    with pytest.raises(Refusal, match=r"operator 0 \(WHILE\): it carries .*\[4\], but its body gives .*\[8\]"):
        microkiln.load(growing(None).content())


@needs_litert
def test_a_loop_past_its_bound_is_an_error():
    main, body = (model := Model()).subgraph(), model.subgraph()
    body.outputs(body.add("SUB", [body.input(*COUNT), body.constant([1], "int32")], COUNT))
    main.outputs(loop(main, counting_down(model), body.index, [main.input(*COUNT)], COUNT))
    done = np.zeros((1, 1), np.int32)
    assert microkiln.run(model.content(), "host", [done + 65_536], expect=[done]).match
    with pytest.raises(CheckFailed, match=r"-3|MICROKILN_E_DATA"):
        microkiln.run(model.content(), "host", [done + 65_537], expect=[done])


@needs_litert
def test_a_subgraph_that_calls_itself_is_refused():
    main = (model := Model()).subgraph()
    branches = {"thenSubgraphIndex": 0, "elseSubgraphIndex": 0}
    main.outputs(main.add("IF", [truth := main.input(*TRUTH), truth], TRUTH, options="IfOptions", **branches))
    with pytest.raises(Refusal, match="nest deeper than the limit of 16"):
        microkiln.load(model.content())


def test_a_loop_that_fills_a_list_stays_a_loop():
    (node,) = (node for node in microkiln.load(CASES / "gru_while_sequence.tflite").nodes if isinstance(node.op, While))
    assert node.op.steps(node) == 5
    assert node.op.macs(node) == 5 * 18 * (6 + 2)


@needs_litert
@pytest.mark.parametrize(
    ("masks", "count", "shape"),
    [
        ({"shrinkAxisMask": 1}, 1, (4, 5)),
        ({"shrinkAxisMask": 5, "beginMask": 2, "endMask": 2}, 3, (4,)),
        ({"shrinkAxisMask": 2, "ellipsisMask": 1}, 2, (3, 4)),
    ],
)
def test_a_strided_slice_at_computed_indices(masks, count, shape):
    main = (model := Model()).subgraph()
    data, begin, ones = (
        main.input("float32", (3, 4, 5)),
        main.input("int32", (count,)),
        main.constant([1] * count, "int32"),
    )
    operands = [data, begin, main.add("ADD", [begin, ones], ("int32", (count,))), ones]
    main.outputs(main.add("STRIDED_SLICE", operands, ("float32", shape), options="StridedSliceOptions", **masks))
    generator = np.random.default_rng(0)
    assert_agrees(model, generator.random((8, 3, 4, 5), np.float32), generator.integers(-3, 3, (8, count), np.int32))


@needs_litert
def test_a_first_value_that_nothing_computes_is_refused():
    model = swapping()
    once = model.model.subgraphs[1]
    once.tensors[once.operators[1].inputs[1]].buffer = 0
    with pytest.raises(Refusal, match="is read before anything writes it"):
        microkiln.load(model.content())


@needs_litert
def test_a_variable_that_never_gets_a_value_is_refused():
    main = (model := Model()).subgraph()
    weights = main.add("READ_VARIABLE", [main.handle("weights")], VECTOR)
    main.outputs(main.add("MUL", [main.input(*VECTOR), weights], VECTOR))
    with pytest.raises(Refusal, match=r"operator 1 \(READ_VARIABLE\): the file gives its variable no value"):
        microkiln.load(model.content())


@needs_litert
def test_each_side_of_a_branch_reads_its_bytes_with_its_own_scale():
    main, branch = (model := Model()).subgraph(), model.subgraph()
    a, b, c, d = (("int8", (4,), None, Quantization((scale,), (0,))) for scale in (1.0, 0.5, 0.25, 2.0))
    branch.outputs(branch.add("QUANTIZE", [branch.input(*b)], c))
    operands = [main.input(*TRUTH), main.input(*a)]
    result = main.add("IF", operands, d, options="IfOptions", thenSubgraphIndex=1, elseSubgraphIndex=1)
    main.outputs(main.add("DEQUANTIZE", [result], VECTOR))
    assert_agrees(model, COUNTS > 1, VECTORS.astype(np.int8))
