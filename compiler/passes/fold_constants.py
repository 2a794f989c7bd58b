"""Computes at compile time, with the reference, whatever depends on no input."""

from dataclasses import replace

import numpy as np

from microkiln.compiler.ir.graph import Graph, Node, Span
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.ops import EthosU
from microkiln.compiler.ops.control import loop_depth
from microkiln.compiler.passes.base import graph_pass
from microkiln.errors import CheckFailed

_SMALL_BYTES = 2**16  # a tile or a broadcast that grows past this is cheaper to compute than to store
_MAX_BYTES = 2**26  # a limit on all folded results together, since each step of a chain may grow a little
_MAX_WORK = 2**28  # a node that takes more is left to the run


@graph_pass(opt_level=1)
def fold_constants(graph: Graph) -> Graph:
    folded: dict[Tensor, Tensor] = {}
    origins: dict[Tensor, Span] = {}
    kept, room = [], _MAX_BYTES
    # A command stream reads its data from the arena, so something has to put it there.
    streamed = {tensor for node in graph.nodes if isinstance(node.op, EthosU) for tensor in node.inputs}
    for original in graph.nodes:
        node = replace(
            original,
            inputs=tuple(folded.get(tensor, tensor) for tensor in original.inputs),
            span=original.span.union(*(origins.get(tensor, ()) for tensor in original.inputs)),
        )
        if not streamed.isdisjoint(node.outputs) or (results := _evaluated(node, room)) is None:
            kept.append(node)
            continue
        room -= _bytes(node.outputs)
        for tensor, data in zip(node.outputs, results, strict=True):
            folded[tensor], origins[tensor] = replace(tensor, data=np.asarray(data)), node.span
    return replace(graph.with_results(folded), nodes=tuple(kept))


def _evaluated(node: Node, room: int) -> tuple[Array, ...] | None:
    if not (node.op.has_reference and all(tensor.is_constant for tensor in node.inputs)):
        return None
    if node.inputs and _bytes(node.outputs) > min(room, max(_SMALL_BYTES, 4 * _bytes(node.inputs))):
        return None
    if loop_depth(node) > 1 or node.op.work(node) > _MAX_WORK:
        return None
    try:
        return node.op.evaluate(node, [tensor.values for tensor in node.inputs])
    except CheckFailed:  # such as a division by zero, which is an error of the runs that come to it
        return None


def _bytes(tensors: tuple[Tensor, ...]) -> int:
    return sum(tensor.type.nbytes for tensor in tensors)
