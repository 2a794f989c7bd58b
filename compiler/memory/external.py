"""Values with a home outside the arena: a model's states, and the operands of a branch or a loop's body."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from microkiln.compiler.ir.graph import Graph, Node
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.memory.plan import Place, aligned, alignment_of
from microkiln.compiler.ops import Copy

STATE_ALIGN = 8
_MARK_BYTES = 4  # at the start of the state, by which a run knows that it was reset


@dataclass(frozen=True)
class ExternalBuffer:
    home: Place
    before: Tensor | None  # what is there when the graph starts
    after: Tensor | None  # what is to be there when it ends


def house_states(graph: Graph) -> tuple[list[ExternalBuffer], int]:
    """Also the size of the state."""
    residents, end = [], _MARK_BYTES
    for state in graph.states:
        residents.append(
            ExternalBuffer(Place("state", aligned(end, alignment_of(state.before))), state.before, state.after)
        )
        end = residents[-1].home.offset + state.before.type.nbytes
    return residents, aligned(end, STATE_ALIGN) if residents else 0


def with_transfers(graph: Graph, residents: Sequence[ExternalBuffer]) -> tuple[Graph, dict[Tensor, Place]]:
    """Copies each value in as late as can be, and out as early, so that no backend has to know of homes. Most of the
    copies go again once the layers are known."""
    homes: dict[Tensor, Place] = {}
    stored = [each for each in residents if each.after and each.after is not each.before]
    leaving = {each.after for each in stored} | {port.tensor for port in graph.outputs}
    loads: dict[Tensor | None, int] = {}
    placed = [(position, 2, node) for position, node in enumerate(graph.nodes)]
    for each in residents:
        if each.before and (each.before in graph.consumers or each.before in leaving):
            users = () if each.before in leaving else graph.consumers[each.before]
            position = loads[each.before] = graph.positions[users[0]] if users else 0
            homes[source := replace(each.before)] = each.home
            placed.append((position, 0, Node(Copy(source.shape), (source,), (each.before,))))
    for each in stored:
        assert each.after
        maker = graph.producers.get(each.after)
        position = max(graph.positions[maker] + 1 if maker else 0, loads.get(each.before, 0))
        homes[target := Tensor(each.after.name, each.after.type)] = each.home
        placed.append((position, 1, Node(Copy(target.shape), (each.after,), (target,))))
    nodes = tuple(node for *_, node in sorted(placed, key=lambda entry: entry[:2]))
    return replace(graph, nodes=nodes, states=()), homes
