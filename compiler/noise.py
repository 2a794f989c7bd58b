"""Seeded inputs for a graph."""

from collections.abc import Iterator

import numpy as np

from microkiln.compiler.ir.graph import Graph
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.ops.indexing import Indexed
from microkiln.compiler.ops.logic import Cast, SelectV2
from microkiln.compiler.ops.movement import Movement
from microkiln.compiler.ops.rearrange import Rearrangement

_PASSING = Movement, Rearrangement, Cast, SelectV2  # Keras's Embedding chooses between an index and its wrapped form


def seeded_inputs(graph: Graph, samples: int, seed: int) -> list[Array]:
    """Noise over each input's whole range, with a leading axis of samples. An index stays inside what it indexes."""
    generator = np.random.default_rng(seed)

    def noise(tensor: Tensor) -> Array:
        dtype, shape = np.dtype(tensor.type.dtype), (samples, *tensor.shape)
        if dtype.kind == "b":
            return generator.integers(0, 2, shape).astype(dtype)
        if (count := min(_index_counts(graph, tensor), default=None)) is not None:
            end = min(count, np.iinfo(dtype).max) if dtype.kind in "iu" else count
            return generator.integers(0, end, shape).astype(dtype)
        if dtype.kind in "iu":
            return generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
        return generator.standard_normal(shape).astype(dtype)

    return [noise(port.tensor) for port in graph.inputs]


def _index_counts(graph: Graph, tensor: Tensor) -> Iterator[int]:
    """The sizes of the axes that it indexes, as it is or once it has been moved, cast or chosen."""
    pending, seen = [tensor], {tensor}
    while pending:
        for node in graph.consumers.get(index := pending.pop(), ()):
            if isinstance(node.op, Indexed) and node.inputs[1] is index:
                yield from (each.stop for each in node.op.bounds(node.inputs))
            elif (node.op.is_view or isinstance(node.op, _PASSING)) and node.output not in seen:
                pending.append(node.output)
                seen.add(node.output)
