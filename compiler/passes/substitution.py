"""What several passes do to a graph."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from microkiln.compiler.ir.graph import Graph, InvalidNode, Node
from microkiln.compiler.ir.tensor import Shape, Tensor, derived_name
from microkiln.compiler.ir.verifier import verify_node
from microkiln.compiler.ops import OPERATORS, EthosU, Reshape
from microkiln.compiler.patterns import Expression, Match
from microkiln.compiler.patterns.language import Either, OperatorCall


def is_any(kinds: type | tuple[type, ...], *inputs: Expression) -> Expression:
    """Matches the built-in operators of those classes, on these inputs if any are given."""
    return Either(tuple(OperatorCall(name, inputs or None) for name, op in OPERATORS.items() if issubclass(op, kinds)))


def has_trait(trait: str, *inputs: Expression) -> Expression:
    """Matches the built-in operators for which that class variable is true."""
    return Either(tuple(OperatorCall(name, inputs or None) for name, op in OPERATORS.items() if getattr(op, trait)))


def like(tensor: Tensor, shape: Shape) -> Tensor:
    """A new tensor for the same values in the same order."""
    return Tensor(tensor.name, replace(tensor.type, shape=shape), origin=tensor.origin)


def derived(tensor: Tensor, shape: Shape, what: str) -> Tensor:
    """A new tensor of its type and scale for other values, which its name describes."""
    return Tensor(derived_name(tensor.name, what), replace(tensor.type, shape=shape))


def is_planned(graph: Graph) -> bool:
    """Whether Vela has fixed where tensors lie, so that a move may be needed even if it changes nothing."""
    return EthosU.name in graph.operator_names


def if_valid(match: Match, nodes: list[Node]) -> list[Node] | None:
    """Declines a replacement whose operators have narrower limits than the matched ones, or that still reads one of
    the values that it does away with."""
    gone = {tensor for node in match.nodes for tensor in node.outputs}
    gone.difference_update(tensor for node in nodes for tensor in node.outputs)
    try:
        for node in nodes:
            verify_node(node)
    except InvalidNode:
        return None
    return nodes if all(gone.isdisjoint(node.inputs) for node in nodes) else None


def pruned(graph: Graph) -> Graph:
    """Without dead nodes, and without reshapes that change nothing."""
    return without_dead_nodes(without_idle_nodes(graph, lambda node: node.op.is_view))


def without_dead_nodes(graph: Graph) -> Graph:
    needed, kept = set(graph.results), []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            kept.append(node)
    return replace(graph, nodes=tuple(reversed(kept)))


def without_idle_nodes(graph: Graph, is_idle: Callable[[Node], bool]) -> Graph:
    """An idle node leaves every byte in its place. It becomes a reshape, or goes if its shape and scale stay too."""
    same: dict[Tensor, Tensor] = {}
    nodes = []
    for node in graph.nodes:
        inputs = tuple(same.get(tensor, tensor) for tensor in node.inputs)
        if not is_idle(node):
            nodes.append(replace(node, inputs=inputs))
        elif node.output.type == inputs[0].type and node.output not in graph.results:
            same[node.output] = inputs[0]
        else:
            nodes.append(replace(node, op=Reshape(node.output.shape), inputs=inputs))
    return replace(graph, nodes=tuple(nodes))


def with_tensors(graph: Graph, new: Mapping[Tensor, Tensor]) -> Graph:
    """Replaces inputs and computed tensors, wherever they appear."""

    def replaced(tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tuple(new.get(tensor, tensor) for tensor in tensors)

    nodes = tuple(replace(node, inputs=replaced(node.inputs), outputs=replaced(node.outputs)) for node in graph.nodes)
    inputs = tuple(replace(port, tensor=new.get(port.tensor, port.tensor)) for port in graph.inputs)
    return replace(graph.with_results(new), inputs=inputs, nodes=nodes)
