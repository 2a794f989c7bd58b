"""The rules that every graph obeys, before and after each pass."""

from dataclasses import fields
from typing import Self

from microkiln.compiler.ir.graph import Graph, InvalidNode, Node, describe_node
from microkiln.compiler.ir.tensor import Tensor
from microkiln.errors import Refusal, printable


class InvalidGraph(Refusal):
    def __init__(self, message: str) -> None:
        super().__init__("invalid-graph", message)

    def within(self, place: str) -> Self:
        return type(self)(f"{printable(place)}: {self.message}")


def verify(graph: Graph) -> None:
    defined: set[Tensor] = set()

    def define(tensor: Tensor, where: str) -> None:
        if tensor in defined or tensor.is_constant:
            raise InvalidGraph(f"{where}: tensor {tensor.name!r} already has a value")
        if min(tensor.shape, default=0) < 0:
            raise InvalidGraph(f"{where}: tensor {tensor.name!r} is {tensor.type}, with a negative size")
        defined.add(tensor)

    def use(tensor: Tensor, where: str) -> None:
        if tensor.data is None:
            if tensor not in defined:
                raise InvalidGraph(f"{where}: tensor {tensor.name!r} is read before anything writes it")
        elif (tensor.data.dtype.name, tensor.data.shape) != (tensor.type.dtype, tensor.shape):
            raise InvalidGraph(f"{where}: the data of {tensor.name!r} is not {tensor.type}")

    for port in graph.inputs:
        define(port.tensor, f"input {port.name!r}")
    for state in graph.states:
        define(state.before, "a state")
    for node in graph.nodes:
        where = describe_node(node)
        for tensor in node.inputs:
            use(tensor, where)
        try:
            verify_node(node)
        except InvalidNode as reason:
            raise InvalidGraph(f"{where}: {reason}") from None
        for tensor in node.outputs:
            define(tensor, where)
    for port in graph.outputs:
        use(port.tensor, f"output {port.name!r}")
    for state in graph.states:
        use(state.after, f"state {state.before.name!r}")
        initial = Tensor.constant("", state.initial)
        if len({(tensor.type.dtype, tensor.shape) for tensor in (state.before, state.after, initial)}) > 1:
            raise InvalidGraph(f"state {state.before.name!r} does not stay {state.before.type}")


def verify_node(node: Node) -> None:
    # Operators are compared by their fields, so any other state would be lost on the kernel cache.
    if hidden := vars(node.op).keys() - {field.name for field in fields(node.op)}:
        raise InvalidNode(f"{min(hidden)!r} is no field of {type(node.op).__name__}, which must be a frozen dataclass")
    if node.op.arity not in (None, len(node.inputs)):
        raise InvalidNode(f"it takes {node.op.arity} inputs, not {len(node.inputs)}")
    expected, found = node.op.output_shapes(node.inputs), tuple(tensor.shape for tensor in node.outputs)
    if expected != found:
        raise InvalidNode(f"its outputs should be {[list(s) for s in expected]}, not {[list(s) for s in found]}")
    node.op.check_types(node.inputs, node.outputs)
