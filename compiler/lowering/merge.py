"""Joins a backend's neighbouring matches into regions.

The matches are scheduled, and only those that run one straight after another are joined. So no cycle can form.
"""

import heapq
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import groupby

from microkiln.compiler.interface.region import Region
from microkiln.compiler.ir.graph import Graph
from microkiln.compiler.ir.tensor import Tensor

_MAX_WIDTH = 64  # the most tensors that a region holds at once, since placing them compares each pair


def merge_neighbours(graph: Graph, matches: Sequence[Region], merging: Container[str]) -> list[Region]:
    """`merging` has the names of the patterns whose matches may be joined."""
    makers = {tensor: number for number, match in enumerate(matches) for tensor in match.outputs}
    needs = [{makers[tensor] for tensor in match.inputs if tensor in makers} for match in matches]
    lanes = [match.backend if match.pattern in merging else None for match in matches]
    order = list(_schedule(needs, lanes))
    last_readers = {tensor: number for number in order for tensor in matches[number].inputs}
    last_readers |= dict.fromkeys(graph.results, len(matches))
    regions = []
    for lane, run in groupby(order, lanes.__getitem__):
        for piece in _narrow_pieces(run, matches, last_readers) if lane else ([number] for number in run):
            regions += [_join(graph, [matches[number] for number in group]) for group in _connected(piece, needs)]
    return regions


def _schedule(needs: Sequence[set[int]], lanes: Sequence[str | None]) -> Iterator[int]:
    """Orders the matches so that each merging backend, or lane, gets long runs. What never merges goes first."""
    waiting, users = [len(earlier) for earlier in needs], defaultdict(list)
    ready: dict[str | None, list[int]] = defaultdict(list)
    for number, earlier in enumerate(needs):
        for need in earlier:
            users[need].append(number)
        if not earlier:
            ready[lanes[number]].append(number)
    lane = None
    for _ in needs:
        if not ready[lane]:
            lane = None if ready[None] else lanes[min(queue[0] for queue in ready.values() if queue)]
        yield (number := heapq.heappop(ready[lane]))
        for user in users[number]:
            waiting[user] -= 1
            if not waiting[user]:
                heapq.heappush(ready[lanes[user]], user)


def _narrow_pieces(
    run: Iterable[int], matches: Sequence[Region], last_readers: Mapping[Tensor, int]
) -> Iterator[list[int]]:
    """A piece ends once its inputs and the results that are still needed come to `_MAX_WIDTH`."""
    piece, given, made = list[int](), set[Tensor](), set[Tensor]()
    for number in run:
        match = matches[number]
        given.update(tensor for tensor in match.inputs if not (tensor.is_constant or tensor in made))
        made.difference_update(tensor for tensor in match.inputs if last_readers[tensor] == number)
        made.update(match.outputs)
        piece.append(number)
        if len(given) + len(made) >= _MAX_WIDTH:
            yield piece
            piece, given, made = [], set(), set()
    yield piece


def _connected(run: Sequence[int], needs: Sequence[set[int]]) -> Iterator[list[int]]:
    groups: dict[int, list[int]] = {}
    for number in run:
        group = groups[number] = [number]
        for need in needs[number]:
            if (other := groups.get(need, group)) is not group:
                smaller, group = sorted((other, group), key=len)
                group += smaller
                groups |= dict.fromkeys(smaller, group)
    return map(sorted, {id(group): group for group in groups.values()}.values())


def _join(graph: Graph, matches: Sequence[Region]) -> Region:
    if len(matches) == 1:
        return matches[0]
    nodes = dict.fromkeys(node for match in matches for node in match.nodes)
    outputs = tuple(
        tensor
        for match in matches
        for tensor in match.outputs
        if tensor in graph.results or any(user not in nodes for user in graph.consumers.get(tensor, ()))
    )
    parts = tuple(part for match in matches for part in match.parts)
    return Region(tuple(nodes), outputs or matches[-1].outputs, matches[0].backend, parts)
