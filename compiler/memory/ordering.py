"""Runs the branches of a graph in the order that keeps the fewest bytes live."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from microkiln.compiler.ir.graph import Graph
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.passes.base import graph_pass

_BEAM = 12  # how many orders are kept after each step
_CHOICES = 6  # how many of the ready nodes are tried as each order's next step

# Nodes by number, as a linked list. Orders share the tails, so a step costs the same however wide the graph is.
_Links: TypeAlias = "tuple[int, _Links] | None"


class _Order(NamedTuple):
    peak: int
    live: int
    done: int  # a bit for each node
    trail: _Links  # those nodes, the latest first
    ready: _Links


@graph_pass(opt_level=2)
def order_for_memory(graph: Graph) -> Graph:
    """A beam search. The file's order stays unless another has a lower peak."""
    if not graph.has_reference:  # Vela's memory plan and a user's side effects both depend on the order
        return graph
    search = _Search(graph)
    given, beam = search.start, [search.start]
    for number in range(len(graph.nodes)):
        given = search.run(given, number)
        found: dict[int, _Order] = {}
        for order in (longer for each in beam for longer in search.successors(each)):
            if order.done not in found or order.peak < found[order.done].peak:
                found[order.done] = order
        beam = sorted(found.values(), key=lambda order: (order.peak, order.live))[:_BEAM]
    if beam[0].peak >= given.peak:
        return graph
    nodes, trail = [], beam[0].trail
    while trail:
        number, trail = trail
        nodes.append(graph.nodes[number])
    return replace(graph, nodes=tuple(reversed(nodes)))


def _linked(numbers: Sequence[int], tail: _Links = None) -> _Links:
    for number in reversed(numbers):
        tail = number, tail
    return tail


class _Search:
    """Lists are by node. `needs` and `readers` have a bit for each node, as `done` has."""

    def __init__(self, graph: Graph) -> None:
        storage: dict[Tensor, Tensor] = {}
        readers: Counter[Tensor] = Counter()
        self.needs, self.reads, self.sizes = [], [], []
        self.users: list[list[int]] = [[] for _ in graph.nodes]
        for number, node in enumerate(graph.nodes):
            makers = {graph.positions[graph.producers[tensor]] for tensor in node.inputs if tensor in graph.producers}
            for maker in makers:
                self.users[maker].append(number)
            self.needs.append(sum(1 << maker for maker in makers))
            self.reads.append({storage.get(tensor, tensor) for tensor in node.inputs})
            readers.update(dict.fromkeys(self.reads[-1], 1 << number))
            if node.op.is_view:
                storage[node.output] = storage.get(node.inputs[0], node.inputs[0])
            self.sizes.append(0 if node.op.is_view else sum(tensor.type.nbytes for tensor in node.outputs))
        lasting = {storage.get(tensor, tensor) for tensor in graph.results} | {each.before for each in graph.states}
        self.readers = {t: bits for t, bits in readers.items() if not (t.is_constant or t in lasting)}
        live = sum(port.tensor.type.nbytes for port in graph.inputs)
        self.start = _Order(live, live, 0, None, _linked([n for n, needs in enumerate(self.needs) if not needs]))

    def run(self, order: _Order, number: int) -> _Order:
        """Leaves `ready` as it was."""
        done, live = order.done | 1 << number, order.live + self.sizes[number]
        freed = sum(t.type.nbytes for t in self.reads[number] if t in self.readers and not self.readers[t] & ~done)
        return _Order(max(order.peak, live), live - freed, done, (number, order.trail), order.ready)

    def successors(self, order: _Order) -> Iterator[_Order]:
        passed_over: list[int] = []
        rest = order.ready
        while rest and len(passed_over) < _CHOICES:
            number, rest = rest
            longer = self.run(order, number)
            enabled = [user for user in self.users[number] if not self.needs[user] & ~longer.done]
            yield longer._replace(ready=_linked(enabled + passed_over, rest))
            passed_over.append(number)
