"""Counts calls and frames, which unlike times are the same on every machine."""

import sys

import pytest

import microkiln
from benchmarks.graph_shapes import SHAPES, graph_of
from microkiln.boards import find_board
from microkiln.compiler.backends import backends_for
from microkiln.compiler.lowering.partition import partition
from microkiln.compiler.memory.lifetimes import Buffer
from microkiln.compiler.memory.packing import pack


def cost_of(function, *arguments, **options):
    """The calls that it makes, and how deep they go."""
    calls = depth = deepest = 0

    def count(_frame, event, _argument):
        nonlocal calls, depth, deepest
        if event == "call":
            calls, depth = calls + 1, depth + 1
            deepest = depth if depth > deepest else deepest
        elif event == "return":
            depth -= 1

    sys.setprofile(count)
    try:
        function(*arguments, **options)
    finally:
        sys.setprofile(None)
    return calls, deepest


@pytest.mark.parametrize("shape", SHAPES)
def test_no_call_goes_deeper_for_a_larger_graph(shape):
    graphs = [graph_of(shape, size) for size in (6, 36)]
    for graph in graphs:  # compiles the templates, which recurses
        microkiln.compile(graph, "host", project="sources")
    (_, small), (_, large) = (cost_of(microkiln.compile, graph, "host", project="sources") for graph in graphs)
    assert large <= small + 5


def test_a_rule_may_need_more_sweeps_than_it_is_given():
    assert microkiln.compile(graph_of("clamps", 110), "host", project="sources").arena_bytes <= 128


def test_packing_is_linear_in_buffers_that_live_long():
    small, large = (cost_of(pack, [Buffer(16, 4, n, size) for n in range(size)])[0] for size in (100, 400))
    assert large < 4.4 * small


@pytest.mark.parametrize(("shape", "regions"), [("outputs", 3), ("skips", 3), ("clamps", 1)])
def test_only_a_wide_region_is_cut(shape, regions):
    assert len(partition(graph_of(shape, 140), backends_for(find_board("corstone-300")))) == regions
