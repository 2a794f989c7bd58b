"""Puts each transpose off for as long as the operators after it can work in another order of axes.

Most then meet their inverse, and the rest merge, or turn out to be reshapes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from microkiln.compiler.ir.graph import Derivation, Graph, Node, Operator, Span
from microkiln.compiler.ir.tensor import Shape, Tensor
from microkiln.compiler.ops import FullyConnected, Reshape
from microkiln.compiler.ops.axes import inverse, is_reshape, order_after_reshape, permuted
from microkiln.compiler.ops.pointwise import Pointwise
from microkiln.compiler.ops.rearrange import Transpose
from microkiln.compiler.passes.base import graph_pass
from microkiln.compiler.passes.substitution import derived, is_planned, like, pruned

_NHWC = 0, 2, 3, 1


@graph_pass(opt_level=1)
def sink_transposes(graph: Graph) -> Graph:
    return graph if is_planned(graph) else without_transposes(graph, reorder_floats=False)


def without_transposes(graph: Graph, *, reorder_floats: bool) -> Graph:
    """With `reorder_floats`, sums of floats may be taken in another order."""
    if not _moved_bytes(graph):
        return graph
    result = _raised(pruned(_Sinker(graph, reorder_floats).sunk()))
    return result if _moved_bytes(result) <= _moved_bytes(graph) else graph


def _reordered(tensor: Tensor, order: Shape) -> Tensor:
    """A new tensor for its values with the axes in that order."""
    shape = permuted(tensor.shape, order)
    if is_reshape(tensor.shape, order):
        return like(tensor, shape)
    origin = tensor.origin and tensor.origin.transposed(tensor.shape, order)
    return replace(derived(tensor, shape, "transposed"), origin=origin)


def _moved_bytes(graph: Graph) -> int:
    return sum(node.output.type.nbytes for node in graph.nodes if isinstance(node.op, Transpose))


@dataclass(frozen=True)
class _Pending:
    """A tensor's values, as `stored` has them: its axis n is the tensor's axis `order[n]`."""

    stored: Tensor
    order: Shape
    span: Span


class _Sinker:
    def __init__(self, graph: Graph, reorder_floats: bool) -> None:
        self.graph, self.reorder_floats = graph, reorder_floats
        self.nodes: list[Node] = []
        self.pending: dict[Tensor, _Pending] = {}
        self.settled: set[Tensor] = set()
        self.transposed: dict[tuple[Tensor, Shape], Tensor] = {}

    def sunk(self) -> Graph:
        for node in self.graph.nodes:
            if not (self.defer(node) or self.commute(node) or self.absorb(node)):
                self.settle(node.inputs)
                self.nodes.append(node)
            self.settle([tensor for tensor in node.outputs if tensor in self.graph.results])
        derivations = {
            held.stored: Derivation(tensor, partial(np.transpose, axes=held.order))
            for tensor, held in reversed(self.pending.items())
            if held.stored not in self.graph.tensors
        }
        return replace(self.graph, nodes=tuple(self.nodes), derivations={**self.graph.derivations, **derivations})

    def held(self, tensor: Tensor, span: Span) -> _Pending:
        return self.pending.get(tensor) or _Pending(tensor, tuple(range(len(tensor.shape))), span)

    def settle(self, tensors: Sequence[Tensor]) -> None:
        """Emits the transposes that are pending for these tensors."""
        for tensor in tensors:
            if (held := self.pending.get(tensor)) and tensor not in self.settled:
                values = self.transpose(held.stored, inverse(held.order), held.span, tensor)
                if values is not tensor:
                    self.nodes.append(Node(Reshape(tensor.shape), (values,), (tensor,), held.span))
                self.settled.add(tensor)

    def transpose(self, tensor: Tensor, order: Shape, span: Span, output: Tensor | None = None) -> Tensor:
        shape = permuted(tensor.shape, order)
        if tensor.is_constant:
            return Tensor.constant(tensor.name, tensor.values.transpose(order).copy(), tensor.type.quantization)
        if is_reshape(tensor.shape, order) and shape == tensor.shape:
            return tensor
        if (tensor, order) not in self.transposed:
            op = Reshape(shape) if is_reshape(tensor.shape, order) else Transpose(order)
            self.nodes.append(Node(op, (tensor,), (output or _reordered(tensor, order),), span))
            self.transposed[tensor, order] = self.nodes[-1].output
        return self.transposed[tensor, order]

    def defer(self, node: Node) -> bool:
        """Puts off a transpose, or carries a pending one past a reshape that joins none of the axes that it moves."""
        if not (isinstance(node.op, Transpose) or node.op.is_view):
            return False
        data, output = node.inputs[0], node.output
        if data.is_constant or data.type.quantization != output.type.quantization:
            return False
        held = self.held(data, node.span)
        if isinstance(node.op, Transpose):
            self.pending[output] = _Pending(held.stored, permuted(inverse(node.op.order), held.order), node.span)
            return True
        if data not in self.pending or not any(map(_can_wait, self.graph.consumers.get(output, ()))):
            return False
        source = held.stored
        if (order := order_after_reshape(data.shape, held.order, output.shape)) is None:
            # A shuffle of channels or pixels needs its transpose, but can stay channels-last.
            is_shuffle = len(data.shape) > len(output.shape) == len(_NHWC)
            if not is_shuffle or (needed := order_after_reshape(output.shape, _NHWC, data.shape)) is None:
                return False
            source, order = self.operand(data, needed, node.span), _NHWC
        stored = _reordered(output, order)
        self.nodes.append(Node(Reshape(stored.shape), (source,), (stored,), node.span))
        self.pending[output] = _Pending(stored, order, held.span)
        return True

    def commute(self, node: Node) -> bool:
        """Runs the node in the order of its largest pending input, if that needs no more transposes than before."""
        rank = max((len(tensor.shape) for tensor in node.inputs), default=0)
        waiting = [tensor for tensor in node.inputs if tensor in self.pending and len(tensor.shape) == rank]
        if not waiting:
            return False
        held = self.pending[max(waiting, key=lambda tensor: tensor.type.size)]
        if (found := _in_order(node, held.order, self.reorder_floats)) is None:
            return False
        for tensor in node.inputs:
            shape = (1,) * (rank - len(tensor.shape)) + tensor.shape
            is_free = tensor.is_constant or is_reshape(shape, held.order) or (tensor, held.order) in self.transposed
            if not ((is_free or tensor in waiting) and _has_one_scale(tensor)):
                return False
        op, order = found
        inputs = tuple(self.operand(tensor, held.order, node.span) for tensor in node.inputs)
        stored = _reordered(node.output, order)
        self.nodes.append(Node(op, inputs, (stored,), node.span))
        self.pending[node.output] = _Pending(stored, order, held.span)
        return True

    def operand(self, tensor: Tensor, order: Shape, span: Span) -> Tensor:
        if missing := len(order) - len(tensor.shape):
            self.settle([tensor])
            raised = like(tensor, (1,) * missing + tensor.shape)
            if tensor.is_constant:
                raised = replace(raised, data=tensor.values.reshape(raised.shape))
            else:
                self.nodes.append(Node(Reshape(raised.shape), (tensor,), (raised,), span))
            tensor = raised
        held = self.held(tensor, span)
        return self.transpose(held.stored, permuted(inverse(held.order), order), held.span)

    def absorb(self, node: Node) -> bool:
        """A dense layer takes its inputs in any order, if its weights are in that order too."""
        if not isinstance(node.op, FullyConnected) or not node.inputs[1].is_constant:
            return False
        data, weights, bias = node.inputs
        source, between = data, list[Node]()
        while source not in self.pending and (maker := self.graph.producers.get(source)):
            is_private = len(self.graph.consumers[source]) == 1 and source not in self.graph.results
            is_pointwise = isinstance(maker.op, Pointwise) and _has_one_scale(maker.inputs[0])
            if not (maker.op.is_view or (is_private and is_pointwise)):
                return False
            source, between = maker.inputs[0], [maker, *between]
        if source not in self.pending or (data.type.dtype == "float32" and not self.reorder_floats):
            return False
        held, depth = self.pending[source], weights.shape[1]
        places = np.arange(source.type.size).reshape(source.shape).transpose(held.order).reshape(-1, depth)
        is_alike_in_each_vector = (places - places[0] == np.arange(0, places.size, depth)[:, None]).all()
        if is_reshape(source.shape, held.order) or not is_alike_in_each_vector:
            return False

        def flattened(tensor: Tensor) -> Tensor:
            return like(_reordered(like(tensor, source.shape), held.order), data.shape)

        flat = flattened(source)
        self.nodes.append(Node(Reshape(data.shape), (held.stored,), (flat,), (*between, node)[0].span))
        for step in between:
            op = Reshape(data.shape) if step.op.is_view else step.op
            self.nodes.append(Node(op, (flat,), (flat := flattened(step.output),), step.span))
        self.nodes.append(replace(node, inputs=(flat, replace(weights, data=weights.values[:, places[0]]), bias)))
        return True


def _in_order(node: Node, order: Shape, reorder_floats: bool) -> tuple[Operator, Shape] | None:
    return node.op.in_order(order) if reorder_floats or not node.op.rounds_by_order(node) else None


def _can_wait(node: Node) -> bool:
    """Whether a transpose might pass it."""
    order = tuple(range(len(node.inputs[0].shape)))
    return isinstance(node.op, Transpose) or node.op.is_view or node.op.in_order(order) is not None


def _has_one_scale(tensor: Tensor) -> bool:
    return not tensor.type.quantization or tensor.quantization.axis is None


def _raised(graph: Graph) -> Graph:
    """Takes each transpose back above the operators that only make its work larger, such as PAD and DEQUANTIZE."""
    new: dict[Node, Node] = {}
    for node in reversed(graph.nodes):
        move = new.get(node, node)
        if not isinstance(move.op, Transpose) or not (maker := graph.producers.get(move.inputs[0])):
            continue
        if len(maker.inputs) != 1 or len(maker.outputs) != 1 or maker.output in graph.results:
            continue
        if len(graph.consumers[maker.output]) > 1 or maker.output.type.quantization != move.output.type.quantization:
            continue
        (data,), order = maker.inputs, move.op.order
        grows = data.type.nbytes < maker.output.type.nbytes and len(data.shape) == len(order) and _has_one_scale(data)
        if grows and (found := _in_order(maker, order, reorder_floats=False)):
            new[maker] = replace(move, inputs=(data,), outputs=(_reordered(data, order),))
            new[node] = Node(found[0], new[maker].outputs, move.outputs, maker.span)
    return replace(graph, nodes=tuple(new.get(node, node) for node in graph.nodes))
