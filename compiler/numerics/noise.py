"""Seeded inputs for a graph."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from microkiln.compiler.ir.graph import Graph, Node
from microkiln.compiler.ir.tensor import Array, Shape, Tensor
from microkiln.compiler.ops.indexing import Indexed
from microkiln.compiler.ops.logic import Cast, SelectV2
from microkiln.compiler.ops.quantized import is_quantized

_PASSING = Cast, SelectV2  # Keras's Embedding chooses between an index and its wrapped form


@dataclass(frozen=True)
class Texture:
    """A kind of noise. The default is white, and fills an integer's range or is a standard normal float."""

    amplitude: float = 1
    offset: float = 0  # the distance from the real value 0, in amplitudes. From 1 up, every value is positive
    smoothness: float = 0  # the share of it that varies slowly along each axis, as pictures and spectra do

    @classmethod
    def random(cls, generator: "np.random.Generator") -> "Texture":
        return cls(2 ** generator.uniform(-10, 8), generator.choice([0, 1, 1, 4, -1]), generator.uniform())


def seeded_inputs(graph: Graph, samples: int, seed: int) -> list[Array]:
    """White noise, with a leading axis of samples. An index stays inside what it indexes."""
    generator = np.random.default_rng(seed)
    return [_white(graph, port.tensor, (samples, *port.tensor.shape), generator) for port in graph.inputs]


def textured_inputs(graph: Graph, textures: Sequence[Texture], generator: "np.random.Generator") -> list[Array]:
    """One sample, with a texture for each input."""
    return [_textured(graph, port.tensor, each, generator) for port, each in zip(graph.inputs, textures, strict=True)]


def _white(graph: Graph, tensor: Tensor, shape: Shape, generator: "np.random.Generator") -> Array:
    dtype = np.dtype(tensor.type.dtype)
    if dtype.kind == "b":
        return generator.integers(0, 2, shape).astype(dtype)
    if (count := min(_index_counts(graph, tensor), default=None)) is not None:
        end = min(count, np.iinfo(dtype).max) if dtype.kind in "iu" else count
        return generator.integers(0, end, shape).astype(dtype)
    if dtype.kind in "iu":
        return generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return generator.standard_normal(shape).astype(dtype)


def _textured(graph: Graph, tensor: Tensor, texture: Texture, generator: "np.random.Generator") -> Array:
    dtype = np.dtype(tensor.type.dtype)
    may_count_steps = dtype.kind in "iu" and dtype.itemsize > 2 and any(node.op.graphs for node in graph.nodes)
    if (texture == Texture() and not may_count_steps) or dtype.kind == "b" or any(_index_counts(graph, tensor)):
        return np.asarray(_white(graph, tensor, tensor.shape, generator))
    waves = _smooth(tensor.shape, generator) if texture.smoothness else 0
    field = texture.smoothness * waves + (1 - texture.smoothness) * generator.uniform(-1, 1, tensor.shape)
    if dtype.kind == "f":
        return np.asarray(texture.amplitude * ((field + texture.offset) / 2 if texture.offset else 2 * field), dtype)
    limits, zero = np.iinfo(dtype), tensor.zero_point if tensor.type.quantization else 0
    # Wide integers are counts and sizes more often than signals.
    half = texture.amplitude * ((limits.max - limits.min) / 2 if is_quantized(tensor) else 128)
    if texture.offset:
        values = zero + np.sign(texture.offset) + half * (field + texture.offset) / 2
    else:
        room = min(half, (limits.max - limits.min) / 2)
        values = np.clip(zero, limits.min + room, limits.max - room) + half * field
    return np.asarray(np.rint(values).clip(limits.min, limits.max), dtype)


def _smooth(shape: Shape, generator: "np.random.Generator") -> Array:
    """A random walk along every axis, within -1 and 1."""
    field = generator.standard_normal(shape)
    for axis in (axis for axis, size in enumerate(shape) if size > 4):  # a shorter one has colours, say
        walk = field.cumsum(axis)
        field = walk - walk.mean(axis, keepdims=True) / 2
    return np.asarray(np.tanh(field / (field.std() or 1)))


def _index_counts(graph: Graph, tensor: Tensor) -> Iterator[int]:
    """The sizes of the axes that it indexes, as it is or once it has been moved, cast or chosen."""
    pending, seen = [tensor], {tensor}
    while pending:
        for node in graph.consumers.get(index := pending.pop(), ()):
            if isinstance(node.op, Indexed) and node.inputs[1] is index:
                yield from (each.stop for each in node.op.bounds(node.inputs))
            elif _passes_on(node, index) and node.output not in seen:
                pending.append(node.output)
                seen.add(node.output)


def _passes_on(node: Node, tensor: Tensor) -> bool:
    """Whether the node's results are values of the tensor."""
    is_data = tensor in node.inputs[: len(node.inputs) - node.op.index_inputs]
    return is_data and (node.op.moves_values or isinstance(node.op, _PASSING))
