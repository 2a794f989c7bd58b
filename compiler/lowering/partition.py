"""Gives every node to a backend. What one refuses falls to the next."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from microkiln.compiler.backends.base import Backend
from microkiln.compiler.backends.registry import patterns_of
from microkiln.compiler.interface.region import Part, Region
from microkiln.compiler.ir.graph import Graph, Node, describe_node, describe_span, joint_span
from microkiln.compiler.lowering.merge import merge_neighbours
from microkiln.compiler.passes.base import Pass
from microkiln.compiler.patterns import Match, Refused
from microkiln.errors import InternalError, Refusal

Barred = Mapping[tuple[str, Node], str]  # the reason why a backend, by name, must not take a node


def partition(graph: Graph, backends: Sequence[Backend], barred: Barred | None = None) -> Sequence[Region]:
    """Returns the regions in an order in which they can run."""
    owners: dict[Node, Region] = {}
    refusals: dict[Node, list[Refused]] = defaultdict(list)
    merging: set[str] = set()
    for backend in backends:
        for pattern in patterns_of(backend):
            if backend.merges and not pattern.alone:
                merging.add(pattern.name)
            # From the outputs back, so that an optional last operator is seen before its match is taken without it.
            for node in reversed(graph.nodes):
                found = None if node in owners else pattern.match(node, graph, taken=owners)
                if isinstance(found, Match) and barred and (reason := barred.get((backend.name, node))):
                    found = Refused(pattern.name, reason)
                if isinstance(found, Match):
                    earlier = tuple(refusal for member in found.nodes for refusal in refusals[member])
                    part = Part(pattern.name, joint_span(found.nodes), earlier)
                    owners |= dict.fromkeys(found.nodes, Region(found.nodes, node.outputs, backend.name, (part,)))
                elif found:
                    refusals[node].append(found)
    for name in (backend.name for backend in backends if backend.owns_control_flow):
        for node in graph.nodes:
            if node.op.graphs and node not in owners:
                part = Part(f"{name}.{node.op.name.lower()}", node.span, tuple(refusals[node]))
                owners[node] = Region((node,), node.outputs, name, (part,))
    if orphans := [node for node in graph.nodes if node not in owners and not node.op.is_view]:
        lines = (f"  {describe_node(node)}: {_why_not(refusals[node])}" for node in orphans)
        raise Refusal("unsupported-operator", f"{graph.name}: no backend takes:", *lines)
    # Only a match's last node is used outside it, so the match can run in that node's place.
    regions = ((node, owners.get(node) or Region((node,), node.outputs)) for node in graph.nodes)
    matches = [region for node, region in regions if node is region.root]
    return merge_neighbours(graph, matches, merging)


def transform_region(region: Region, passes: Pass) -> Region:
    graph = passes(region.graph)
    if (graph.inputs, graph.outputs) != (region.graph.inputs, region.graph.outputs) or not graph.nodes:
        where = describe_span(region.span)
        raise InternalError("broken-pass", f"{passes.info.name} changed the inputs or outputs of {where}")
    return replace(region, nodes=graph.nodes)


def _why_not(refusals: Sequence[Refused]) -> str:
    return "; ".join(f"{refusal.pattern}: {refusal.reason}" for refusal in refusals) or "no pattern matches it"
