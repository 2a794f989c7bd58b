"""A named expression with a check, and what comes of trying it on a node."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field, replace

from microkiln.compiler.ir.graph import Graph, Node
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.patterns.language import Bindings, Expression, OperatorCall
from microkiln.errors import Refusal


@dataclass(frozen=True)
class Match:
    graph: Graph
    nodes: tuple[Node, ...]  # in an order in which they can run
    annotated: Mapping[str, Tensor]
    taken: Container[Node] = field(default=(), repr=False)  # the nodes that patterns of higher priority have

    @property
    def root(self) -> Node:
        return self.nodes[-1]

    def node(self, annotation: str) -> Node:
        """The node that computes that part."""
        return self.graph.producers[self.annotated[annotation]]


@dataclass(frozen=True)
class Refused:
    """The expression matched, but the match cannot be used."""

    pattern: str
    reason: str


@dataclass(frozen=True)
class Pattern:
    """`annotations` names parts of `pattern`. `check` accepts with True, and refuses with a reason or with False."""

    name: str
    pattern: Expression
    annotations: Mapping[str, Expression] = field(default_factory=dict)
    check: Callable[[Match], bool | str] | None = None
    alone: bool = False  # whether a match stays a region of its own even for a backend that merges

    def match(self, root: Node, graph: Graph, taken: Container[Node] = ()) -> Match | Refused | None:
        """The first usable match that ends in `root` and has no node of `taken`."""
        refused = None
        for bindings in self.pattern.bind(root.outputs[0], graph, {}):
            match = replace(self._assemble(bindings, graph), taken=taken)
            if match.nodes and not any(node in taken for node in match.nodes):
                if (reason := self._reason_to_refuse(match)) is None:
                    return match
                refused = refused or Refused(self.name, reason)
        return refused

    def _assemble(self, bindings: Bindings, graph: Graph) -> Match:
        nodes = (graph.producers[tensor] for part, tensor in bindings.items() if isinstance(part, OperatorCall))
        annotated = {name: bindings[part] for name, part in self.annotations.items() if part in bindings}
        return Match(graph, tuple(sorted(set(nodes), key=graph.positions.__getitem__)), annotated)

    def _reason_to_refuse(self, match: Match) -> str | None:
        for tensor in (tensor for node in match.nodes[:-1] for tensor in node.outputs):
            users = match.graph.consumers.get(tensor, ())
            if tensor in match.graph.results or any(user not in match.nodes for user in users):
                return f"its inner value {tensor.name!r} is used outside it"
        verdict = self.check(match) if self.check else True
        if isinstance(verdict, str):
            return verdict
        if verdict is None:
            raise Refusal(
                "bad-extension", f"the check of {self.name} returned None; it must return True, False or a reason"
            )
        return None if verdict else "its check refused it"
