"""Resource variables, CALL_ONCE, IF and WHILE."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import tflite

from microkiln.compiler.frontends.tflite import spectra
from microkiln.compiler.frontends.tflite.compressed import unpacked
from microkiln.compiler.frontends.tflite.entry import Entry
from microkiln.compiler.frontends.tflite.subgraph import Handler, Subgraph
from microkiln.compiler.frontends.tflite.variables import Variables
from microkiln.compiler.ir.graph import Graph, InvalidNode, Node, Port
from microkiln.compiler.ir.limits import FIELDS, NUMPY_TYPES
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.ir.verifier import verify, verify_node
from microkiln.compiler.ops import Reshape
from microkiln.compiler.ops.checks import require
from microkiln.compiler.ops.control import If, While
from microkiln.compiler.reference import evaluate
from microkiln.errors import CheckFailed

_Read = tuple[list[Node], Sequence[Tensor]]
_NO_VALUE = "the file gives its variable no value; convert the model with from_saved_model, which keeps the weights"


def _handle(graph: Subgraph, entry: Entry) -> _Read:
    options = entry.required_options(tflite.VarHandleOptions)
    names = options.Container() or b"", options.SharedName() or b""
    graph.file.allowance.spend(FIELDS, sum(map(len, names)))
    graph.context.handles |= dict.fromkeys(entry.outputs, names)
    return [], entry.outputs


def _variable(graph: Subgraph, entry: Entry, like: Tensor) -> Tensor:
    key: Hashable = graph.context.handles.get(entry.input(0))
    require(key, "its first input does not come from VAR_HANDLE")
    require(like.type.dtype in NUMPY_TYPES and like.type.size, f"its value is {like.type}")
    variable = graph.variable(key, like)
    require(variable.type.dtype == like.type.dtype, f"its variable is {variable.type}, not {like.type}")
    return variable


def _read_variable(graph: Subgraph, entry: Entry) -> _Read:
    require(len(entry.outputs) == 1, "it must have one output")
    (stored,) = entry.outputs
    context, variable = graph.context, _variable(graph, entry, stored)
    if (key := context.handles[entry.input(0)]) in context.fixed and key not in context.assigned:
        require(key in context.initialized, _NO_VALUE)
        return [], [Tensor.constant(stored.name, graph.variables.initial[variable], stored.type.quantization)]
    value = graph.variables.read(variable)
    output = replace(stored, type=replace(stored.type, shape=value.shape))
    return [Node(Reshape(value.shape), (value,), (output,))], [output]


def _assign_variable(graph: Subgraph, entry: Entry) -> _Read:
    value = entry.input(1)
    variable = _variable(graph, entry, value)
    require(value.shape == variable.shape, f"it assigns {value.type} to a variable of {variable.type}")
    key = graph.context.handles[entry.input(0)]
    require(key not in graph.context.fixed or key not in graph.context.initialized, "it follows a refused operator")
    graph.context.assigned.add(key)
    kept = Tensor(variable.name, variable.type)
    graph.variables.assign(variable, kept)
    return [Node(Reshape(value.shape), (value,), (kept,))], []


def _call_once(graph: Subgraph, entry: Entry) -> _Read:
    """It runs while compiling, and what it assigns is what `reset` restores."""
    require(not graph.depth and not graph.variables.used, "it comes after a variable's first use")
    scope = graph.variables.nested()
    nodes, _ = graph.call(entry.required_options(tflite.CallOnceOptions).InitSubgraphIndex(), [], scope)
    once = _graph(nodes, [], [], scope, scope.used)
    is_plain = once.has_reference and not any(node.op.graphs for node in nodes)
    require(is_plain, "its subgraph has an operator that cannot run while compiling")
    verify(once)
    for node in nodes:
        graph.file.allowance.fold(node)
    try:
        values = evaluate(once, [graph.variables.initial[variable] for variable in scope.used])
    except CheckFailed as error:
        raise InvalidNode(error.message) from None
    graph.variables.initial.update(zip(scope.used, values, strict=True))
    graph.context.initialized |= graph.context.assigned
    graph.context.assigned.clear()
    return [], []


def _if(graph: Subgraph, entry: Entry) -> _Read:
    options = entry.required_options(tflite.IfOptions)
    indices, (condition, *operands) = (options.ThenSubgraphIndex(), options.ElseSubgraphIndex()), entry.all_inputs()
    if condition.is_constant:
        return graph.call(indices[not _truth([condition])], operands, graph.variables)
    passed = list(dict.fromkeys(filter(_is_computed, operands)))
    calls = [_Call(graph, index, operands, passed) for index in indices]
    used = list(dict.fromkeys(variable for call in calls for variable in call.scope.used))
    op = If(*(call.graph(call.outputs, used) for call in calls))
    names = [tensor.name for tensor in entry.outputs]
    require(len(names) == len(calls[0].outputs), "its branches do not have its number of outputs")
    outputs = [Tensor(name, tensor.type) for name, tensor in zip(names, calls[0].outputs, strict=True)]
    return [_with_variables(graph, op, [condition, *passed], outputs, used)], outputs


def _while(graph: Subgraph, entry: Entry) -> _Read:
    """A loop whose shapes change from step to step is unrolled, if its number of steps is known."""
    options = entry.required_options(tflite.WhileOptions)
    condition, body, values = options.CondSubgraphIndex(), options.BodySubgraphIndex(), entry.all_inputs()
    require(len(values) == len(entry.outputs), f"it has {len(values)} inputs but {len(entry.outputs)} outputs")
    try:
        return _loop(graph, condition, body, values, entry.outputs)
    except InvalidNode:
        if unrolled := _unrolled(graph, condition, body, values):
            return unrolled
        raise


def _loop(graph: Subgraph, condition: int, body: int, values: Sequence[Tensor], stored: Sequence[Tensor]) -> _Read:
    table = graph.file.subgraph(body)
    ends = graph.file.numbers(table, "Inputs"), graph.file.numbers(table, "Outputs")
    require(len(ends[0]) == len(ends[1]) == len(values), f"its body does not take and give {len(values)} values")
    changing = [index for index, (before, after) in enumerate(zip(*ends, strict=True)) if before != after]
    carried = [Tensor(stored[index].name, values[index].type) for index in changing]
    outputs = list((dict(enumerate(values)) | dict(zip(changing, carried, strict=True))).values())
    fixed = list(dict.fromkeys(t for t, output in zip(values, outputs, strict=True) if t is output and _is_computed(t)))
    test, step = (_Call(graph, index, outputs, [*fixed, *carried]) for index in (condition, body))
    require(all(map(test.scope.is_unchanged, test.scope.used)), "its condition changes a variable")
    require(len(test.outputs) == 1, "its condition does not have one output")
    used = list(dict.fromkeys([*test.scope.used, *step.scope.used]))
    asked = test.graph(test.outputs, used)
    op = While(replace(asked, outputs=asked.outputs[:1]), step.graph([step.outputs[i] for i in changing], used))
    return [_with_variables(graph, op, [*fixed, *(values[index] for index in changing)], carried, used)], outputs


def _unrolled(graph: Subgraph, condition: int, body: int, values: Sequence[Tensor]) -> _Read | None:
    nodes: list[Node] = []
    declared = None
    while True:
        asked, answer = graph.call(condition, values, graph.variables)
        if not all(tensor.is_constant for tensor in answer):
            return None
        nodes += asked
        if not _truth(answer):
            return nodes, values
        step, values = graph.call(body, values, graph.variables)
        nodes += step
        require(declared in (None, len(graph.variables.initial)), "its body has an operator with a state of its own")
        declared = len(graph.variables.initial)


class _Call:
    """A subgraph that is read as a graph of its own. Of its operands, those that are `passed` are its inputs."""

    def __init__(self, outer: Subgraph, index: int, operands: Sequence[Tensor], passed: Sequence[Tensor]) -> None:
        inner = {tensor: Tensor(tensor.name, tensor.type) for tensor in passed}
        self.scope, self.inputs = outer.variables.nested(), list(inner.values())
        self.nodes, self.outputs = outer.call(index, [inner.get(tensor, tensor) for tensor in operands], self.scope)

    def graph(self, outputs: Sequence[Tensor], variables: Sequence[Tensor]) -> Graph:
        return _graph(self.nodes, self.inputs, outputs, self.scope, variables)


def _graph(
    nodes: Sequence[Node], inputs: Sequence[Tensor], outputs: Sequence[Tensor], scope: Variables, used: Sequence[Tensor]
) -> Graph:
    """The variables come in after its inputs, and go out after its outputs."""
    sides = [*inputs, *map(scope.on_entry, used)], [*outputs, *map(scope.read, used)]
    before, after = (tuple(Port(tensor.name, tensor) for tensor in side) for side in sides)
    return Graph(before, after, tuple(nodes), "subgraph")


def _with_variables(
    graph: Subgraph, op: If | While, inputs: Sequence[Tensor], outputs: Sequence[Tensor], used: Sequence[Tensor]
) -> Node:
    after = [Tensor(variable.name, variable.type) for variable in used]
    node = Node(op, (*inputs, *map(graph.variables.read, used)), (*outputs, *after))
    graph.file.allowance.keep(node)
    verify_node(node)
    for variable, value in zip(used, after, strict=True):
        graph.variables.assign(variable, value)
    return node


def _is_computed(tensor: Tensor) -> bool:
    return not tensor.is_constant and tensor.type.dtype != "resource"


def _truth(answer: Sequence[Tensor]) -> bool:
    require([(each.type.dtype, each.type.size) for each in answer] == [("bool", 1)], "its condition is not one bool")
    return bool(answer[0].values.item())


def _densify(_graph: Subgraph, entry: Entry) -> _Read:
    require(entry.input(0).is_constant, "its input is not constant")
    return [], [entry.input(0)]


HANDLERS: dict[str, Handler] = {
    "ASSIGN_VARIABLE": _assign_variable,
    "CALL_ONCE": _call_once,
    "CUSTOM:TFLM_DECODE": lambda _graph, entry: ([], unpacked(entry)),
    "DENSIFY": _densify,
    "IF": _if,
    "READ_VARIABLE": _read_variable,
    "VAR_HANDLE": _handle,
    "WHILE": _while,
    **spectra.HANDLERS,
}
