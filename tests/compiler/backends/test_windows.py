"""The stretches of a row, which are worked out without visiting each of its pixels."""

from itertools import groupby, product

import pytest

import microkiln
from microkiln import MicrokilnError, ops
from microkiln.compiler.backends.shared.windows import Stretch, inner_outputs, stretches_of
from microkiln.compiler.ops.window import Axis
from tests.support.random_graphs import Random, graph_of

AXES = [Axis(*each) for each in product((1, 2, 5, 14), (1, 2, 3), (1, 2, 5), (1, 3), (0, 1, 8), (0, 2, 9))]


def test_stretches_and_inner_outputs_are_what_a_visit_to_each_output_finds():
    for axis, length in product((axis for axis in AXES if axis.outputs > 0), (1, 2, 3)):
        insides = tuple(map(axis.taps_inside, range(axis.outputs)))
        groups = groupby(range(0, axis.outputs, length), lambda x: insides[x : x + length])  # noqa: B023
        firsts = [(list(alike), inside) for inside, alike in groups]
        assert stretches_of(axis, length) == [Stretch(alike[0], len(alike), inside) for alike, inside in firsts]
        assert list(inner_outputs(axis)) == [x for x, inside in enumerate(insides) if len(inside) == axis.taps]


@pytest.mark.parametrize("board", ["mps2-an386", "mps3-an547"])
def test_a_very_wide_row_is_refused_without_a_visit_to_each_pixel(board, monkeypatch):
    random, shape, padding = Random(0), (1, 1, 50_000_000, 8), (0, 0, 1, 1)
    nodes = [
        random.weighted(ops.DepthwiseConv2D(padding=padding), shape, (1, 1, 3, 8)),
        random.weighted(ops.Conv2D(padding=padding), shape, (8, 1, 3, 8)),
    ]
    position, allowed = Axis.position, iter(range(10_000))

    def counted(*arguments):
        assert next(allowed, None) is not None, "it visits each pixel"
        return position(*arguments)

    monkeypatch.setattr(Axis, "position", counted)
    with pytest.raises(MicrokilnError, match="bytes of RAM"):
        microkiln.compile(graph_of(nodes), board, optimize="speed")
