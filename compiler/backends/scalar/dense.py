"""Dense layers. With two inputs in one word and two weights in another, a product's upper half is their dot product."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from microkiln.compiler.backends.scalar.packing import as_words, padded, split_excess, weight_words
from microkiln.compiler.backends.scalar.requantize import ScalarRequantization
from microkiln.compiler.backends.scalar.targets import Assembly, Isa
from microkiln.compiler.backends.shared.accumulators import Accumulators
from microkiln.compiler.backends.shared.loops import largest_divisor
from microkiln.compiler.backends.shared.words import WORD, words
from microkiln.compiler.interface.cost import Budget
from microkiln.compiler.interface.kernel import Function, Kernel, RowWalk
from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.ops.window import Axis, Window
from microkiln.templates import Template

MAX_INPUTS = 2**16  # so that the place of an excess weight has 16 bits
_MAX_WIDENED = 1024  # with more inputs, a convolution's im2col buffer would take too much scratch
_TILE = 4  # the channels whose accumulators are in registers at once
_BATCH = 64  # the channels whose accumulators are in the scratch at once
_CHUNK_COST = 8  # a further chunk costs as much as this many inputs
# The instructions that a plain weight, a packed weight, the end of a span and an excess weight take, roughly.
_PLAIN_COST, _PACKED_COST, _SPAN_COST, _EXCESS_COST = 3.25, 2, 2, 14


@dataclass(frozen=True)
class _Accumulate(Assembly):
    span: int
    is_packed: bool
    spans: int
    unrolled: int
    column_offset: int


@dataclass(frozen=True)
class _Dense(Template):
    path = "kernels/scalar/dense.c.j2"
    depth: int
    channels: int
    batch: int
    chunk: int
    span: int
    is_packed: bool
    shares_scale: bool
    accumulate: Function
    requantize: Function


def suits(window: Window, inputs: int) -> bool:
    """Whether each row is one vector, and there is either no second one to pair it with or too much for im2col."""
    vectors = window.rows == Axis(window.rows.size) and window.columns == Axis(1) and inputs == window.depth
    return vectors and (window.output_rows == 1 or inputs > _MAX_WIDENED)


def lower(window: Window, acc: Accumulators, isa: Isa, budget: Budget) -> Kernel:
    weights = acc.filters.reshape(len(acc.filters), -1)
    span = min(isa.dense_spans, key=partial(_span_cost, weights))
    is_packed = _span_cost(weights, span) < _PLAIN_COST * padded(weights, 1, WORD).size
    span = span if is_packed else WORD
    chunk = min(range(span, budget.widened_inputs + 1, span), key=partial(_chunk_cost, window.depth))
    batch, spans = min(_BATCH, -(-len(weights) // _TILE) * _TILE), chunk // span
    unrolled = largest_divisor(spans, 1 if budget.compact_code else 16 // span)
    accumulate = _Accumulate(isa, "accumulate", span, is_packed, spans, unrolled, WORD * batch).function()
    requantization = ScalarRequantization.of(acc, share=True)
    shape = window.depth, len(weights), batch, chunk, span, is_packed
    template = _Dense(*shape, len(requantization.scales) == 1, accumulate, requantization.in_c())
    constants = {
        "stream": words(_pack(padded(weights, _TILE, chunk), batch, chunk, span, is_packed)),
        "starts": words([padded(requantization.starts, _TILE)]),
        "scales": words([requantization.scales]),
    }
    scratch_bytes = WORD * (batch + spans * (span // 2 + 1 if is_packed else span))
    entry = Function.of("dense", template)
    return Kernel(entry, (RowWalk.under(window),), window.output_rows, constants, scratch_bytes)


def _chunk_cost(depth: int, chunk: int) -> float:
    """Where the last chunk is not full, each input's index has to be checked, which counts as a tenth more."""
    return -(-depth // chunk) * (chunk + _CHUNK_COST) * (1.1 if depth % chunk else 1)


def _span_cost(weights: Array, span: int) -> int:
    _, excess = split_excess(padded(weights, 1, span), span)
    count = int(np.count_nonzero(excess))
    return _PACKED_COST * excess.size + _SPAN_COST * excess.size // span + _EXCESS_COST * count


def _pack(weights: Array, batch: int, chunk: int, span: int, is_packed: bool) -> Iterator[Array]:
    """The layout "scalar-dense".

    For each batch of channels, the weights go by chunk, tile, span and channel. Packed ones are bytes with 128 added,
    and others come from `weight_words`. The number of excess weights follows, and then each of those as weight << 24 |
    channel << 16 | input.
    """
    for first in range(0, len(weights), batch):
        part = weights[first : first + batch]
        kept, excess = split_excess(part, span) if is_packed else (part, np.zeros_like(part))
        packed = as_words(kept + 128) if is_packed else weight_words(kept)
        yield packed.reshape(len(kept) // _TILE, _TILE, -1, chunk // span, span // WORD).transpose(2, 0, 3, 1, 4)
        channels, places = excess.nonzero()
        yield np.array([len(places)])
        yield (excess[channels, places] & 0xFF) << 24 | channels << 16 | places
