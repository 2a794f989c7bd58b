"""Turns the float operators between dequantisations and quantisations into integer ones. The rest stay float."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from microkiln.compiler import ops
from microkiln.compiler.ir.graph import Graph, InvalidNode, Node, Span
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.ops.binary import Elementwise
from microkiln.compiler.ops.builder import MOVES, without_scales
from microkiln.compiler.ops.checks import require
from microkiln.compiler.ops.indexing import Indexed
from microkiln.compiler.ops.lookup import Lookup
from microkiln.compiler.ops.pointwise import Pointwise
from microkiln.compiler.ops.quantized import is_quantized
from microkiln.compiler.ops.reductions import Position, ReduceExtremum
from microkiln.compiler.passes.activations import CLAMPS
from microkiln.compiler.passes.substitution import pruned
from microkiln.compiler.quantization.fusion import MAX_SPAN, on_samples
from microkiln.compiler.quantization.integer_ops import Format, Integers, format_of, reals, signed, stored
from microkiln.compiler.quantization.origins import with_origins_spread

# Each result of these is one of the inputs' values or a constant, so it is the same to quantise before or after.
_CHOOSING = *MOVES, *CLAMPS, ops.MaxPool2D, ops.Minimum, ops.Maximum, ReduceExtremum


def in_integers(graph: Graph) -> Graph:
    walker, targets = _Walker(), _targets(graph)
    for node in graph.nodes:
        walker.visit(node, targets.get(node.outputs[0]))
    # Such a float is now made from its twin, which is rounded already.
    twinned = (
        node.output
        for node in graph.nodes
        if node.outputs[0] in walker.twins and not isinstance(node.op, ops.Dequantize)
    )
    rounded = [tensor for tensor in twinned if tensor.type.dtype == "float32" and targets.get(tensor)]
    return pruned(with_origins_spread(replace(graph, nodes=tuple(walker.nodes)), rounded))


def _targets(graph: Graph) -> dict[Tensor, Format | None]:
    """How a float tensor ends up quantised, where all its readers agree on that."""
    targets: dict[Tensor, Format | None] = dict.fromkeys(graph.results)
    for node in reversed(graph.nodes):
        wanted = targets.get(node.outputs[0]) if isinstance(node.op, _CHOOSING) else None
        wanted = signed(format_of(node.output)) if isinstance(node.op, ops.Quantize) else wanted
        for tensor in node.inputs:
            targets[tensor] = wanted if targets.get(tensor, wanted) == wanted else None
    return targets


class _Curve(NamedTuple):
    """A tensor's value for each of those of the int8 tensor that it is a function of."""

    source: Tensor
    values: Array
    span: Span = Span()


class _Walker(Integers):
    """Gives a tensor a twin where it can: an int8 or int16 one with the same real values, as far as anyone reads them.

    The tensor itself is then made from its twin, by a node that is dropped if nothing needs it.
    """

    def __init__(self) -> None:
        super().__init__()
        self.twins: dict[Tensor, Tensor] = {}
        self.tabled: set[Tensor] = set()
        self.curves: dict[Tensor, _Curve] = {}

    def visit(self, node: Node, target: Format | None) -> None:
        self.name, self.span = node.outputs[0].name, node.span
        for tensor in node.inputs:
            if is_quantized(tensor) and tensor.type.quantization and not (tensor.is_constant or tensor in self.twins):
                self.twins[tensor] = self.requantized(tensor, signed(format_of(tensor)))
        self.follow(node)
        if isinstance(node.op, Position):
            self.nodes.append(replace(node, inputs=(self.twins.get(node.inputs[0], node.inputs[0]),)))
            return
        try:
            twin = self.twins[node.outputs[0]] = self.twin(node, target)
        except InvalidNode:
            op = replace(node.op, rounds_once=True) if isinstance(node.op, ops.Quantize) else node.op
            self.nodes.append(replace(node, op=op, inputs=tuple(map(without_scales, node.inputs))))
            return
        back = {"float32": ops.Dequantize(), twin.type.dtype: ops.Reshape(twin.shape)}
        self.nodes.append(Node(back.get(node.output.type.dtype, ops.Quantize()), (twin,), node.outputs, node.span))

    def follow(self, node: Node) -> None:
        """Keeps track of the tensors that are functions of one int8 tensor, value by value."""
        is_real = all(tensor.type.dtype == "float32" for tensor in node.inputs) or isinstance(node.op, ops.Dequantize)
        if not (is_real and isinstance(node.op, Pointwise | Elementwise)):
            return
        curves = {tensor: curve for tensor in node.inputs if (curve := self.curve(tensor))}
        sources = {curve.source for curve in curves.values()}
        if len(sources) != 1 or any(len(each.span) > MAX_SPAN for each in curves.values()):
            return
        if (values := on_samples(node, {tensor: curve.values for tensor, curve in curves.items()})) is not None:
            if isinstance(node.op, ops.Quantize):
                values = stored(curves[node.inputs[0]].values, format_of(node.output))
            span = Span() if isinstance(node.op, ops.Quantize | ops.Dequantize) else node.span
            self.curves[node.output] = _Curve(
                sources.pop(), values, span.union(*(each.span for each in curves.values()))
            )

    def curve(self, tensor: Tensor) -> _Curve | None:
        if tensor in self.curves or not (twin := self.twins.get(tensor)) or twin.type.dtype != "int8":
            return self.curves.get(tensor)
        values = reals(np.arange(-128, 128), twin)
        return _Curve(twin, stored(values, format_of(tensor)) if is_quantized(tensor) else values)

    def twin(self, node: Node, target: Format | None) -> Tensor:
        """Raises InvalidNode where there is none."""
        op, data, output = node.op, node.inputs[0], node.outputs[0]
        if isinstance(op, ops.Quantize):
            return self.requantized(self.twins.get(data, data), signed(format_of(output)))
        if isinstance(op, ops.Dequantize):
            return self.twins[data]
        if is_quantized(output):
            require(isinstance(op, (*MOVES, ops.MaxPool2D)), "it works on stored values")
            require(output.type.quantization and output.type.quantization == data.type.quantization, "it relabels")
            return self.chosen(node, signed(format_of(output)))
        require(output.type.dtype == "float32", "it is not real")
        twins = [
            self.twins.get(tensor)
            for tensor in node.inputs
            if tensor.type.dtype == "float32" and not tensor.is_constant
        ]
        # A clamp may yet be fused, unless it can join a table or its bounds need another scale.
        is_plain = all(
            each and each not in self.tabled and (format_of(each) == target or not isinstance(op, Elementwise))
            for each in twins
        )
        if isinstance(op, _CHOOSING) and (is_plain or target is None or output not in self.curves):
            return self.chosen(node, target)
        if target is None:
            raise InvalidNode("its result is wanted as floats")
        if output in self.curves and target[0] == "int8":
            source, values, self.span = self.curves[output]
            twin = self.apply(Lookup(tuple(stored(values, target).tolist())), source, quantization=target[1])
            self.tabled.add(twin)
            return twin
        require(twins and all(twins), "an input of it is not quantised")
        return self.computed(node, [self.twins.get(tensor, tensor) for tensor in node.inputs], target)

    def chosen(self, node: Node, target: Format | None) -> Tensor:
        op, data = node.op, node.inputs[0]
        values, indices = (node.inputs[:1], node.inputs[1:]) if isinstance(op, Indexed) else (node.inputs, ())
        if isinstance(op, Indexed) and data.is_constant:
            return self.apply(op, self.exactly(data, "int8"), *indices)
        require(all(each.is_constant or each in self.twins for each in values), "an input of it is not quantised")
        formats = {format_of(self.twins[each]) for each in values if not each.is_constant}
        has_constants = any(each.is_constant for each in values) or (isinstance(op, ops.Pad) and op.value != 0)
        if (len(formats) == 1 and not (has_constants or isinstance(op, CLAMPS))) or (
            target is None and isinstance(op, ops.Relu)
        ):
            target = formats.pop()
        elif target is None:
            raise InvalidNode("its inputs have no scale in common")
        if isinstance(op, CLAMPS):
            return self.rescaled(op, self.twins[data], target)

        def converted(values: Array) -> Array:
            return stored(reals(values, data) if is_quantized(data) else values, target)

        op = replace(op, value=converted(np.array(op.value)).item()) if isinstance(op, ops.Pad) else op
        operands = [
            self.constant(converted(each.values), *target)
            if each.is_constant
            else self.requantized(self.twins[each], target)
            for each in values
        ]
        return self.apply(op, *operands, *indices)
