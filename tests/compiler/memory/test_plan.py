from dataclasses import replace
from itertools import pairwise

import pytest

import microkiln
from microkiln.boards import find_board
from microkiln.compiler import ops
from microkiln.compiler.frontends.text import parse_graph
from microkiln.compiler.interface.cost import Goal
from microkiln.compiler.memory.checker import check_plan
from microkiln.compiler.pipeline import compile_graph
from microkiln.errors import InternalError
from tests.support.checks import assert_matches_reference
from tests.support.environment import EXAMPLE
from tests.support.random_graphs import Random, branching_graph, graph_of

PROGRAM = compile_graph(microkiln.load(EXAMPLE), find_board("mps2-an386"), goal=Goal(shares_memory=False))
LAYERS, PLAN = PROGRAM.layers, PROGRAM.plan


@pytest.mark.parametrize("board", ["host", "mps2-an386"])
@pytest.mark.parametrize("seed", range(3))
def test_branching_graphs_run_in_their_plans(seed, board):
    assert_matches_reference(branching_graph(seed), board)


@pytest.mark.parametrize("seed", range(10))
def test_a_chain_needs_only_its_largest_pair(seed):
    random, nodes = Random(seed), []
    sizes = [16 * random.between(1, 20) for _ in range(12)]
    data = random.tensor((1, sizes[0]))
    for size in sizes[1:]:
        nodes.append(random.weighted(ops.FullyConnected(), data.shape, (size, data.shape[1]), style="usual", data=data))
        data = nodes[-1].output
    graph = graph_of(nodes)
    plan = compile_graph(replace(graph, outputs=graph.outputs[-1:]), find_board("host")).plan
    assert plan.arena_bytes == max(map(sum, pairwise(sizes)))


def test_constant_unused_and_repeated_ports():
    graph = parse_graph("""
        input %x: int8[3] q(1.0, 0)
        input %unused: int8[5] q(1.0, 0)
        const %k: int8[3] q(1.0, 0) = [3, -4, 5]
        %v: int8[1,3] q(1.0, 0) = RESHAPE(%k) {"shape": [1, 3]}
        %y: int8[1,3] q(1.0, 0) = ADD(%x, %v)
        output %y
        output %x
        output %v
        output %y
    """)
    for level in (0, 2):
        with microkiln.PassContext(opt_level=level):
            assert_matches_reference(graph, "mps2-an386")


def moved(tensor, offset):
    return replace(PLAN, offsets={**PLAN.offsets, tensor: offset})


@pytest.mark.parametrize(
    ("plan", "finding"),
    [
        (moved(LAYERS[2].output, PLAN.offsets[LAYERS[0].output]), r"layer 3, .* which layer 2, .* overwrites"),
        (moved(LAYERS[1].output, PLAN.offsets[LAYERS[0].output] + 1020), r"layer 1, .* which layer 1, .* overwrites"),
        (moved(LAYERS[0].output, PLAN.arena_bytes - 8), "layer 0, .* outside the arena"),
        (moved(LAYERS[0].output, PLAN.offsets[LAYERS[0].output] + 1), "misaligned"),
        (moved(LAYERS[7].output, PLAN.offsets[LAYERS[6].output] + 4), "layer 7, .* is a view"),
        (
            replace(PLAN, scratch_offsets={**PLAN.scratch_offsets, LAYERS[2]: PLAN.offsets[LAYERS[2].output]}),
            r"layer 2, .* which layer 2, .* overwrites",
        ),
    ],
)
def test_the_checker_catches_a_wrong_plan(plan, finding):
    with pytest.raises(InternalError, match=finding):
        check_plan(plan, PROGRAM.graph, LAYERS)


def test_the_stack_has_room_for_many_operands():
    inputs = [f"input %p{n}: int8[1,2,2,3] q(0.5, 0)" for n in range(24)]
    parts = ", ".join(f"%p{n}" for n in range(24))
    joined = f'%y: int8[1,2,2,72] q(0.5, 0) = CONCATENATION({parts}) {{"axis": 3}}'
    graph = parse_graph("\n".join([*inputs, joined, "output %y"]))
    assert_matches_reference(graph, "generic-m0plus", flags=("-O0",))
