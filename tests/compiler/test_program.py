"""Partitioning, the Backend API and the engine's cache."""

from dataclasses import replace

import pytest

import microkiln
from microkiln import Backend, CompileEngine, Pattern, is_op
from microkiln.boards import find_board
from microkiln.compiler.backends import backends_for, register_backend
from microkiln.compiler.frontends.text import parse_graph
from microkiln.compiler.interface.kernel import Function, Kernel, RowWalk
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.pipeline import compile_graph
from microkiln.errors import InternalError, Refusal
from tests.support.checks import assert_matches_reference
from tests.support.environment import EXAMPLE
from tests.support.random_graphs import Random, graph_of

M4 = find_board("mps2-an386")
TWO_POOLS = parse_graph("""
    input %x: int8[1,4,4,1] q(1.0, 0)
    %a: int8[1,2,2,1] q(1.0, 0) = MAX_POOL_2D(%x) {"size": [2, 2], "stride": [2, 2]} @0:MAX_POOL_2D
    %b: int8[1,1,1,1] q(1.0, 0) = MAX_POOL_2D(%a) {"size": [2, 2]} @1:MAX_POOL_2D
    %c: int8[1,1,1,1] q(1.0, 0) = ADD(%b, %b) @2:ADD
    output %c
""")


class Fused(Backend):
    name = "fused"

    def patterns(self):
        return [Pattern("pools", is_op("MAX_POOL_2D")(is_op("MAX_POOL_2D")))]

    def lower(self, region, board):
        source = """static void @self@(input_rows in, output_rows out, int first, int end) {
            int8_t largest = INT8_MIN;
            for (int i = first; i < 16 * end; i++) largest = in.base[i] > largest ? in.base[i] : largest;
            *out.base = largest;
        }
        """
        return Kernel(Function("largest", source), (RowWalk.whole(region.inputs[0]),), rows=1)


class Broken(Fused):
    name = "broken"

    def lower(self, region, board):
        raise KeyError("oops")


register_backend(Fused())
register_backend(Broken())


def test_a_backend_of_ones_own_takes_a_fused_region():
    program = assert_matches_reference(TWO_POOLS, "mps2-an386", target="fused")
    assert [(layer.target, len(layer.region.span)) for layer in program.layers] == [("fused", 2), ("arm-dsp", 1)]


def test_what_a_backend_refuses_falls_to_the_next_with_the_reason():
    layer = compile_graph(TWO_POOLS, M4).layers[0]
    assert layer.target == "c"
    assert [(r.pattern, r.reason) for r in layer.region.refusals] == [
        ("arm-dsp.max_pool_2d", "it has 1 channels, fewer than 4")
    ]


def test_the_target_outranks_the_boards_backends():
    program = compile_graph(microkiln.load(EXAMPLE), M4, backends_for(M4, "c"))
    assert {layer.target for layer in program.layers} == {"c", "view"}
    assert program.cpu_backend == "c"


@pytest.mark.parametrize(("target", "message"), [("npu", "no backend 'npu'"), ("arm-dsp", "does not run on host")])
def test_a_wrong_target_is_refused(target, message):
    with pytest.raises(Refusal, match=message):
        microkiln.compile(EXAMPLE, "host", target=target)


def test_a_taken_name_is_an_error():
    with pytest.raises(Refusal, match="already a backend called 'fused'"):
        register_backend(Fused())


def test_a_lowering_error_shows_the_region():
    with pytest.raises(
        InternalError, match=r"(?s)broken cannot lower operators 0 .*oops.*test_program.py, line.*MAX_POOL_2D\(%a\)"
    ):
        compile_graph(TWO_POOLS, M4, backends_for(M4, "broken"))


def test_equal_layers_share_a_kernel_and_alike_ones_a_function():
    node = Random(0).dense(depth=8, channels=4, vectors=1, style="tensor")
    data, weights, bias = node.inputs
    other_weights = Tensor("other", weights.type, weights.values[::-1].copy())
    copies = [
        Node(node.op, (replace(data), w, replace(bias)), (replace(node.output),))
        for w in (replace(weights, name="renamed"), other_weights)
    ]
    graph, engine = graph_of([node, *copies]), CompileEngine()
    first, equal, alike = (layer.kernel for layer in compile_graph(graph, find_board("host"), cache=engine).layers)
    assert equal is first
    assert alike is not first
    assert alike.entry == first.entry
    assert [entry.use_count for _, entry in engine.items()] == [2, 1]
    compile_graph(graph, M4, cache=engine)
    assert len(engine.items()) == 4
    engine.clear()
    assert engine.items() == []
    assert microkiln.compile(graph, "host").files["model/model.c"].count("static void model_fully_connected") == 1
