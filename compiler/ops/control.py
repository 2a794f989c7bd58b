"""IF and WHILE, whose attributes are graphs."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from microkiln.compiler.ir.graph import Graph, InvalidNode, Node, Operator, Port
from microkiln.compiler.ir.tensor import MAX_TENSOR_BYTES, Array, Shape, Tensor
from microkiln.compiler.ir.verifier import InvalidGraph, verify
from microkiln.compiler.ops.checks import require
from microkiln.compiler.reference import Evaluator, by_reference
from microkiln.compiler.reference import evaluate as evaluate_graph
from microkiln.errors import CheckFailed

MAX_STEPS = 65_536  # a loop that takes more ends the run with an error
_MAX_FORESEEN = 2**18  # the most nodes that are evaluated to count a loop's steps

_known_steps: WeakKeyDictionary[Node, int | None] = WeakKeyDictionary()


@dataclass(frozen=True)
class Control(Operator):
    arity = None

    @property
    def graphs(self) -> tuple[Graph, ...]:
        return tuple(vars(self).values())

    @property
    def has_reference(self) -> bool:  # type: ignore[override]
        return all(graph.has_reference for graph in self.graphs)

    @abstractmethod
    def run(self, node: Node, values: Sequence[Array], evaluator: Evaluator) -> tuple[Array, ...]:
        """Like `evaluate`, but the evaluator computes the nodes of its subgraphs."""

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        return self.run(node, values, by_reference)

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        require(outputs, "it has no effect")
        for graph in self.graphs:
            try:
                verify(graph)
            except InvalidGraph as error:
                raise InvalidNode(f"in its subgraph, {error}") from None
            require(not graph.states, "its subgraph has a state of its own")
            for type_ in (tensor.type for tensor in graph.producers):
                require(type_.nbytes <= MAX_TENSOR_BYTES, f"it computes {type_}, above the limit of 1 GiB")
            _require_same(inputs, graph.inputs, "it has the inputs", "its subgraph takes")
        for tensor in (*inputs, *outputs):
            require(tensor.type.size and tensor.type.dtype not in ("resource", "variant"), f"it passes {tensor.type}")


@dataclass(frozen=True)
class If(Control):
    """The first input chooses the branch, which takes the others."""

    name = "IF"

    then: Graph
    otherwise: Graph

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        return tuple(port.tensor.shape for port in self.then.outputs)

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        _require_truth(inputs[:1])
        super().check_types(inputs[1:], outputs)
        for branch in self.graphs:
            _require_same(outputs, branch.outputs, "it has the outputs", "a branch gives")

    def run(self, node: Node, values: Sequence[Array], evaluator: Evaluator) -> tuple[Array, ...]:
        return tuple(evaluate_graph(self.then if values[0].item() else self.otherwise, values[1:], evaluator))

    def macs(self, node: Node) -> int:
        return max(sum(inner.op.macs(inner) for inner in graph.nodes) for graph in self.graphs)

    def work(self, node: Node) -> int:
        return super().work(node) + max(map(_work, self.graphs))


@dataclass(frozen=True)
class While(Control):
    """Both graphs take all its inputs. The body gives new values for the last of them, which end as its outputs."""

    name = "WHILE"

    condition: Graph
    body: Graph

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        return tuple(tensor.shape for tensor in inputs[len(inputs) - len(self.body.outputs) :])

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        super().check_types(inputs, outputs)
        _require_truth([port.tensor for port in self.condition.outputs])
        for carried in (inputs[-len(outputs) :], outputs):
            _require_same(carried, self.body.outputs, "it carries", "its body gives")

    def run(self, node: Node, values: Sequence[Array], evaluator: Evaluator) -> tuple[Array, ...]:
        fixed, carried = values[: -len(node.outputs)], values[-len(node.outputs) :]
        for _ in range(MAX_STEPS + 1):
            if not evaluate_graph(self.condition, [*fixed, *carried], evaluator)[0].item():
                return tuple(carried)
            carried = evaluate_graph(self.body, [*fixed, *carried], evaluator)
        raise CheckFailed("bad-data", f"a loop goes past its bound of {MAX_STEPS:,} steps")

    def steps(self, node: Node) -> int | None:
        """How often the body runs, if that can be worked out quickly from constants."""
        if node not in _known_steps:
            _known_steps[node] = self._count_steps(node)
        return _known_steps[node]

    def _count_steps(self, node: Node) -> int | None:
        values, nodes = [tensor.data for tensor in node.inputs], sum(len(graph.nodes) for graph in self.graphs)
        with suppress(CheckFailed):
            for count in range(min(MAX_STEPS, _MAX_FORESEEN // max(nodes, 1)) + 1):
                (answer,) = _foreseen(self.condition, values)
                if answer is None or not answer.item():
                    return None if answer is None else count
                values[-len(node.outputs) :] = _foreseen(self.body, values)
        return None

    def macs(self, node: Node) -> int:
        """Counts one step, if the number of steps depends on the data."""
        return (self.steps(node) or 1) * sum(inner.op.macs(inner) for inner in self.body.nodes)

    def work(self, node: Node) -> int:
        steps = self.steps(node)
        return super().work(node) + (MAX_STEPS if steps is None else steps + 1) * sum(map(_work, self.graphs))


def _foreseen(graph: Graph, inputs: Sequence[Array | None]) -> list[Array | None]:
    """The outputs that are counters or flags, and follow from the inputs that are known."""
    known = {port.tensor: value for port, value in zip(graph.inputs, inputs, strict=True)}
    for node in graph.nodes:
        operands = [value for t in node.inputs if (value := known.get(t, t.data)) is not None]
        is_quick = not loop_depth(node) and node.outputs[0].type.size == 1
        if is_quick and len(operands) == len(node.inputs) and node.op.has_reference:
            known.update(zip(node.outputs, node.op.evaluate(node, operands), strict=True))
    return [known.get(port.tensor, port.tensor.data) for port in graph.outputs]


def loop_depth(node: Node) -> int:
    """How deep loops nest in it, itself included."""
    inner = (each for graph in node.op.graphs for each in graph.nodes)
    return isinstance(node.op, While) + max(map(loop_depth, inner), default=0)


def _work(graph: Graph) -> int:
    return sum(node.op.work(node) for node in graph.nodes) + sum(port.tensor.type.size for port in graph.outputs)


def _require_truth(tensors: Sequence[Tensor]) -> None:
    require([(each.type.dtype, each.type.size) for each in tensors] == [("bool", 1)], "its condition is not one bool")


def _require_same(tensors: Sequence[Tensor], ports: Sequence[Port], ours: str, theirs: str) -> None:
    a, b = (", ".join(str(tensor.type) for tensor in side) for side in (tensors, [port.tensor for port in ports]))
    require(a == b, f"{ours} {a}, but {theirs} {b}")
