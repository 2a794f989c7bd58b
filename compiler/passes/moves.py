"""Rewrites of operators that move values into cheaper ones, or into none."""

import numpy as np

from microkiln.compiler.ir.graph import Graph, Node
from microkiln.compiler.ops import Reshape, ResizeNearestNeighbor, Slice
from microkiln.compiler.ops.indexing import Gather
from microkiln.compiler.passes.base import graph_pass
from microkiln.compiler.passes.rewrite import rewrite
from microkiln.compiler.passes.substitution import if_valid, is_planned, like, without_idle_nodes
from microkiln.compiler.patterns import Match, is_constant, is_op, wildcard


@graph_pass(opt_level=1)
def drop_idle_moves(graph: Graph) -> Graph:
    return graph if is_planned(graph) else without_idle_nodes(graph, _is_idle)


def _is_idle(node: Node) -> bool:
    if len(node.inputs) != 1 or len(node.outputs) != 1 or node.inputs[0].type.size != node.output.type.size:
        return False
    return node.op.is_identity(node)


@rewrite(is_op("GATHER")(wildcard(), is_constant()), opt_level=1)
def gathers_to_slices(match: Match) -> list[Node] | None:
    """Evenly spaced indices are a slice."""
    op, (data, indices), output = match.root.op, match.root.inputs, match.root.output
    assert isinstance(op, Gather)
    places = (indices.values.astype(np.int64).ravel() % data.shape[op.axis]).tolist()
    step = places[1] - places[0] if len(places) > 1 else 1
    if op.batch_dims or not step or list(taken := range(places[0], places[-1] + step, step)) != places:
        return None
    cut = Slice.along(data.shape, op.axis, taken)
    if cut.size == output.shape:
        return [Node(cut, (data,), (output,))]
    part = like(output, cut.size)
    return [Node(cut, (data,), (part,)), Node(Reshape(output.shape), (part,), (output,))]


_MAX_COMPARED = 2**24  # the most values on which the two forms are run to compare them
_REPEATED = is_op("RESHAPE")(is_op("TILE")(is_op("RESHAPE")))


@rewrite(is_op("RESHAPE")(is_op("TILE")(_REPEATED)) | _REPEATED, opt_level=1)
def tiles_to_resize(match: Match) -> list[Node] | None:
    """Keras writes UpSampling2D as a reshape, a tile and a reshape for each axis."""
    data, output = match.nodes[0].inputs[0], match.root.output
    if not (len(data.shape) == len(output.shape) == 4 and data.shape[::3] == output.shape[::3]):
        return None
    resize = Node(ResizeNearestNeighbor((output.shape[1], output.shape[2])), (data,), (output,))
    if output.type.size > _MAX_COMPARED or not if_valid(match, [resize]):
        return None
    places = tiled = np.arange(data.type.size, dtype=np.int32).reshape(data.shape)
    for node in match.nodes:
        (tiled,) = node.op.evaluate(node, [tiled])
    return [resize] if np.array_equal(tiled, resize.op.evaluate(resize, [places])[0]) else None
