"""Planning around kernels that have their addresses built in."""

from dataclasses import replace

import pytest

from microkiln.boards import find_board
from microkiln.compiler.interface.kernel import Layout
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.memory.checker import check_plan
from microkiln.compiler.ops import Copy
from microkiln.compiler.pipeline import compile_graph
from microkiln.errors import InternalError, Refusal
from tests.support.npu_graphs import BYTES, SHAPE, graph_of, segment, variable
from tests.support.npu_streams import ARENA_BYTES

BOARD = find_board("corstone-300")
GIVEN, KEPT, MIDDLE, RESULT = map(variable, ("given", "kept", "middle", "result"))


def around_a_segment(spared):
    """A CPU operator's result is needed after a segment that overwrites its own input."""
    nodes = [Node(Copy(SHAPE), (GIVEN,), (KEPT,)), segment([], {GIVEN: 0}, {RESULT: 0}, spared=spared)]
    return compile_graph(graph_of([GIVEN], nodes, [KEPT, RESULT]), BOARD)


def test_what_a_layout_writes():
    assert Layout(100, (), (), ((90, 20), (0, 10), (30, 20), (35, 5), (200, 8))).written() == [
        range(10, 30),
        range(50, 90),
    ]


@pytest.mark.parametrize(
    ("spared", "offset", "arena"), [(((512, BYTES),), 512, ARENA_BYTES), ((), ARENA_BYTES, ARENA_BYTES + BYTES)]
)
def test_a_tensor_outlives_a_segment_only_where_that_spares_it(spared, offset, arena):
    plan = around_a_segment(spared).plan
    assert (plan.offsets[GIVEN], plan.offsets[RESULT], plan.offsets[KEPT], plan.arena_bytes) == (0, 0, offset, arena)


@pytest.mark.parametrize(
    ("moved", "message"),
    [({KEPT: 1024}, "needs 'kept', which layer 1.* overwrites"), ({RESULT: 1024}, "has 'result' at offset 0")],
)
def test_the_checker_knows_layouts(moved, message):
    program = around_a_segment(((512, BYTES),))
    with pytest.raises(InternalError, match=message):
        check_plan(replace(program.plan, offsets=program.plan.offsets | moved), program.graph, program.layers)


@pytest.mark.parametrize(
    ("second", "outputs"),
    [
        (segment([], {MIDDLE: 512}, {RESULT: 0}, index=1), [RESULT]),  # looks for its input elsewhere
        (segment([], {MIDDLE: 256}, {RESULT: 0}, index=1), [MIDDLE, RESULT]),  # does not spare an output
    ],
)
def test_streams_that_disagree_are_refused(second, outputs):
    with pytest.raises(Refusal, match="own memory plan contradicts itself at layer 1"):
        compile_graph(graph_of([GIVEN], [segment([], {GIVEN: 0}, {MIDDLE: 256}), second], outputs), BOARD)
