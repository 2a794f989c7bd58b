"""Inputs for a model that was given none.

Plain noise saturates a classifier, leaves many channels at 0, and is outside the domain of a logarithm. So the
reference tries noise of several kinds, and those that exercise the model best are kept.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, count, cycle, islice

import numpy as np

from microkiln.compiler import ops
from microkiln.compiler.ir.graph import Graph, Node
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.numerics.noise import Texture, textured_inputs
from microkiln.compiler.ops.control import Control, loop_depth
from microkiln.compiler.ops.quantized import is_quantized
from microkiln.compiler.reference import Reference, by_reference, trace, value_of
from microkiln.errors import CheckFailed

COUNT = 3
_TEXTURES = (
    Texture(),
    Texture(smoothness=1),
    Texture(amplitude=1 / 4),
    Texture(amplitude=1 / 4, smoothness=1),
    Texture(offset=1, smoothness=0.5),
    Texture(amplitude=1 / 16, smoothness=0.5),
    Texture(amplitude=4, smoothness=0.5),
    Texture(amplitude=1 / 64),
)
_CANDIDATES, _MOST_CANDIDATES = 20, 64  # more are tried if the model refuses most of the first ones
_MOST_STEPS, _FILLING_WORK = 512, 2**27  # limits on the runs that fill a model's state
_BLENDS = 4
_WORK = 2**25  # what the search may cost the reference, in the units of `_work`
_MAX_NESTED_WORK = 2**32  # with more, the reference of nested loops might never end
_EDGE = 2**-8  # a float this close to a bound of its range counts as saturated

Sample = list[Array]


@dataclass(frozen=True, eq=False)
class _Candidate:
    texture: Sequence[Texture]  # for each input
    inputs: Sample
    finite: float  # the share of computed values that are finite, or below 0 if the model refuses the sample
    coverage: Sequence[Array]  # masks of what it exercises
    outputs: Sequence[Array]
    liveliness: float  # the share of its outputs' values that are unsaturated
    reached: frozenset[Node] = frozenset()  # the nodes that ran, also in branches and loops


def can_evaluate(graph: Graph) -> bool:
    """Whether the reference is sure to end."""
    return not any(loop_depth(node) > 1 and node.op.work(node) > _MAX_NESTED_WORK for node in graph.nodes)


def default_samples(graph: Graph, seed: int) -> Iterator[Sample]:
    """An endless series. The best samples come first, and later ones have the same textures."""
    generator = np.random.default_rng(seed)
    if graph.has_reference and can_evaluate(graph):
        chosen = _chosen(_candidates(graph, generator))
        yield from (each.inputs for each in chosen)
        textures = [each.texture for each in chosen]
    else:
        textures = [[each] * len(graph.inputs) for each in _TEXTURES[:COUNT]]
    yield from (textured_inputs(graph, each, generator) for each in cycle(textures))


def default_count(graph: Graph, samples: Iterator[Sample]) -> int:
    """A model with a state gets as many of the `samples` as it takes to fill that."""
    if not (graph.states and graph.has_reference and can_evaluate(graph)):
        return COUNT
    reference, steps = Reference(graph), 0
    filled, fastest = [np.zeros(state.before.shape, bool) for state in graph.states], np.zeros(len(graph.states))
    with suppress(CheckFailed):
        for sample in islice(samples, min(_MOST_STEPS, _FILLING_WORK // _work(graph))):
            values, before, steps = reference.trace(sample), filled, steps + 1
            pairs = zip(before, graph.states, strict=True)
            filled = [old | (value_of(state.after, values) != state.initial) for old, state in pairs]
            # A window fills at a steady rate. What trickles in afterwards are values that were 0 by chance.
            gains = np.array([(new & ~old).sum() for new, old in zip(filled, before, strict=True)])
            if (gains <= (fastest := np.maximum(fastest, gains)) / 8).all():
                break
    return max(steps, COUNT)


def _work(graph: Graph) -> int:
    """Each node also takes the time of a few numpy calls."""
    return 1 + sum(node.op.work(node) // 16 + node.outputs[0].type.size * 8 + 20_000 for node in graph.nodes)


def _candidates(graph: Graph, generator: "np.random.Generator") -> list[_Candidate]:
    allowed = max(COUNT, _WORK // _work(graph))
    usual = ([each] * len(graph.inputs) for each in _TEXTURES)
    unusual = ([Texture.random(generator) for _ in graph.inputs] for _ in count())
    found: list[_Candidate] = []
    for texture in islice(chain(usual, unusual), min(_MOST_CANDIDATES, len(_TEXTURES) + allowed)):
        found.append(_tried(graph, texture, textured_inputs(graph, texture, generator)))
        if sum(each.finite == 1 for each in found) >= COUNT and len(found) >= min(allowed, _CANDIDATES):
            break
    return found + _blends(graph, found, min(_BLENDS, allowed // 2))


def _blends(graph: Graph, found: Sequence[_Candidate], most: int) -> list[_Candidate]:
    """Half-way between two samples that a classifier is sure of, but tells apart, it is less sure."""
    usable = sorted((each for each in found if each.finite == 1), key=lambda each: -each.liveliness)
    if not usable or not all(is_quantized(p.tensor) or p.tensor.type.dtype == "float32" for p in graph.inputs):
        return []
    one, other, blends = usable[0], max(usable, key=lambda each: _difference(each, usable[0])), list[_Candidate]()
    while len(blends) < most and usable[:COUNT][-1].liveliness < 0.5 and _top(one) != _top(other):
        pairs = zip(one.inputs, other.inputs, strict=True)
        blends.append(_tried(graph, one.texture, [np.asarray(a / 2 + b / 2).astype(a.dtype) for a, b in pairs]))
        one, other = (blends[-1], other) if _top(blends[-1]) == _top(one) else (one, blends[-1])
    return blends


def _top(candidate: _Candidate) -> list[int]:
    return [int(each.argmax()) for each in candidate.outputs[:1]]


def _tried(graph: Graph, texture: Sequence[Texture], inputs: Sample) -> _Candidate:
    reached: set[Node] = set()

    def noting(node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        reached.add(node)
        return node.op.run(node, values, noting) if isinstance(node.op, Control) else by_reference(node, values)

    try:
        values = trace(graph, inputs, noting)
    except CheckFailed:
        return _Candidate(texture, inputs, -1, (), (), 0)
    computing = [node for node in graph.nodes if not node.op.is_view]
    unsaturated = {tensor: _unsaturated(node, tensor, values[tensor]) for node in computing for tensor in node.outputs}
    outputs = [value_of(port.tensor, values) for port in graph.outputs]
    # An infinity inside a model may be a mask.
    finite = [*(np.isfinite(each) for each in outputs), *(values[each] == values[each] for each in unsaturated)]
    last = (_last_computed(port.tensor, graph) for port in graph.outputs)
    liveliness = _share([unsaturated[each] for each in last if each in unsaturated])
    coverage = [mask for tensor, each in unsaturated.items() for mask in _coverage(values[tensor], each)]
    return _Candidate(texture, inputs, _share(finite), coverage, outputs, liveliness, frozenset(reached))


def _coverage(values: Array, unsaturated: Array) -> Iterator[Array]:
    """The values that would show a wrong pixel, the channels that would show a wrong weight, and the range reached."""
    pixels, lively = (np.reshape(each, (-1, *values.shape[-1:])) for each in (values, unsaturated))
    yield lively & (pixels != np.roll(pixels, 1, 0)) if len(pixels) > 1 else lively
    yield np.asarray(lively.any(0))
    if values.itemsize == 1:
        yield np.bincount(values.ravel().view(np.uint8) // 8, minlength=32) > 0


def _unsaturated(node: Node, tensor: Tensor, values: Array) -> Array:
    if is_quantized(tensor):
        limits = np.iinfo(values.dtype)
        return np.asarray((limits.min < values) & (values < limits.max))
    low, high = node.op.result_range
    if values.dtype.kind == "f" and np.isfinite(high - low):
        return np.asarray((abs(values) > _EDGE) & (low + _EDGE < values) & (values < high - _EDGE))
    return np.asarray(np.isfinite(values) & (values != 0))


def _last_computed(tensor: Tensor, graph: Graph) -> Tensor:
    while (node := graph.producers.get(tensor)) and (node.op.is_view or isinstance(node.op, ops.Dequantize)):
        tensor = node.inputs[0]
    return tensor


def _share(masks: Sequence[Array]) -> float:
    return sum(int(np.count_nonzero(each)) / each.size for each in masks) / max(len(masks), 1)


@np.errstate(all="ignore")
def _difference(one: _Candidate, other: _Candidate) -> float:
    """The share of their outputs' values that differ by more than a trifle."""
    pairs = zip(one.outputs, other.outputs, strict=False)
    return _share(
        [abs(a.astype(float) - b) > _EDGE * abs(a).max() if a.dtype.kind == "f" else a != b for a, b in pairs]
    )


def _chosen(candidates: Sequence[_Candidate]) -> list[_Candidate]:
    """Greedily takes whichever adds most coverage, from the candidates with the most finite values."""
    best = max(each.finite for each in candidates)
    left = [each for each in candidates if each.finite >= (best if best == 1 else best - 0.1)]
    chosen, seen = list[_Candidate](), [np.zeros_like(each) for each in left[0].coverage]

    def gain(candidate: _Candidate) -> tuple[int, bool, bool, float]:
        novelty = min((_difference(candidate, each) for each in chosen), default=1)
        coverage = _share([new & ~old for new, old in zip(candidate.coverage, seen, strict=True)])
        unreached = candidate.reached.difference(*(each.reached for each in chosen))
        return len(unreached), novelty > 0, candidate.liveliness > 0, 8 * coverage + candidate.liveliness + novelty

    while left and len(chosen) < COUNT:
        chosen.append(max(left, key=gain))
        left.remove(chosen[-1])
        seen = [new | old for new, old in zip(chosen[-1].coverage, seen, strict=True)]
    return chosen
