"""The one driver for rewrites that are a pattern and a replacement."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from microkiln.compiler.ir.graph import Graph, Node, joint_span
from microkiln.compiler.passes.base import Pass
from microkiln.compiler.patterns import Expression, Match, Pattern
from microkiln.errors import InternalError

_MAX_SWEEPS, _MAX_NODES = 100, 100_000

Rule = Callable[[Match], Sequence[Node] | None]


def rewrite(expression: Expression, opt_level: int = 0, required: Iterable[Pass] = ()) -> Callable[[Rule], Pass]:
    """Makes a pass of a rule, which returns nodes that compute the match's outputs, or None to decline."""

    def decorate(rule: Rule) -> Pass:
        pattern = Pattern(rule.__name__, expression)

        def transform(graph: Graph) -> Graph:
            for _ in range(_MAX_SWEEPS):
                if not (replacements := _sweep(graph, pattern, rule)):
                    return graph
                nodes = tuple(new for node in graph.nodes for new in replacements.get(node, (node,)))
                graph, has_shrunk = replace(graph, nodes=nodes), len(nodes) < len(graph.nodes)
                if len(nodes) > _MAX_NODES:
                    break
            # A rule that still shrinks the graph is working along a long chain, not looping, and may stop here.
            if has_shrunk:
                return graph
            raise InternalError("broken-pass", f"rule {rule.__name__} keeps matching what it has just written")

        return Pass(rule.__name__, transform, opt_level, required)

    return decorate


def _sweep(graph: Graph, pattern: Pattern, rule: Rule) -> dict[Node, Sequence[Node]]:
    replacements: dict[Node, Sequence[Node]] = {}
    for node in graph.nodes:
        match = pattern.match(node, graph, taken=replacements)
        if isinstance(match, Match) and (nodes := rule(match)) is not None:
            replacements |= dict.fromkeys(match.nodes, ())
            replacements[node] = [replace(new, span=joint_span(match.nodes)) for new in nodes]
    return replacements
