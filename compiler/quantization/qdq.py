"""Walks a QDQ graph, and decides for each float operator whether it becomes an integer one, a table or neither."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from microkiln.compiler import ops
from microkiln.compiler.ir.graph import Graph, InvalidNode, Node, Span
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.ops.binary import Elementwise
from microkiln.compiler.ops.builder import without_scales
from microkiln.compiler.ops.checks import require
from microkiln.compiler.ops.lookup import Lookup
from microkiln.compiler.ops.pointwise import Rescaling, is_per_channel
from microkiln.compiler.ops.quantized import is_quantized
from microkiln.compiler.ops.reductions import Position
from microkiln.compiler.passes.substitution import pruned
from microkiln.compiler.quantization.formats import Format, dequantized, format_of, quantized, signed
from microkiln.compiler.quantization.fusion import MAX_SPAN, on_samples
from microkiln.compiler.quantization.integer_ops import IntegerBuilder
from microkiln.compiler.quantization.origins import with_origins_spread


def in_integers(graph: Graph) -> Graph:
    converter, targets = _Converter(), _targets(graph)
    for node in graph.nodes:
        converter.visit(node, targets.get(node.outputs[0]))
    # These floats are now dequantised from their rounded twins, so they no longer hold the model's own values.
    computed = (node.outputs[0] for node in graph.nodes if not isinstance(node.op, ops.Dequantize))
    rounded = [t for t in computed if t.type.dtype == "float32" and t in converter.twins and targets.get(t)]
    return pruned(with_origins_spread(replace(graph, nodes=tuple(converter.nodes)), rounded))


def _targets(graph: Graph) -> dict[Tensor, Format | None]:
    """The format that each float tensor ends up quantised to, where all its readers agree on one."""
    targets: dict[Tensor, Format | None] = dict.fromkeys(graph.results)
    for node in reversed(graph.nodes):
        wanted = targets.get(node.outputs[0]) if node.op.selects_values else None
        wanted = signed(format_of(node.output)) if isinstance(node.op, ops.Quantize) else wanted
        for tensor in node.inputs:
            targets[tensor] = wanted if targets.get(tensor, wanted) == wanted else None
    return targets


def _has_format(tensor: Tensor) -> bool:
    return is_quantized(tensor) and tensor.type.quantization is not None and not is_per_channel(tensor)


def _has_int32(node: Node) -> bool:
    return any(tensor.type.dtype == "int32" for tensor in (*node.inputs, *node.outputs))


class _Table(NamedTuple):
    """The values of a tensor that is an elementwise function of the int8 `source`, for each of its 256 values."""

    source: Tensor
    values: Array
    span: Span = Span()


class _Converter(IntegerBuilder):
    """Gives each tensor a twin where it can: an int8 or int16 tensor that can stand in for it with all its readers.

    The original tensor is then made from its twin, by a node that is dropped later if nothing reads it.
    """

    def __init__(self) -> None:
        super().__init__()
        self.twins: dict[Tensor, Tensor] = {}
        self.looked_up: set[Tensor] = set()  # the twins that a LOOKUP computes
        self.tables: dict[Tensor, _Table] = {}

    def visit(self, node: Node, target: Format | None) -> None:
        self.name, self.span = node.outputs[0].name, node.span
        for tensor in node.inputs:
            if _has_format(tensor) and not (tensor.is_constant or tensor in self.twins):
                self.twins[tensor] = self.requantized(tensor, signed(format_of(tensor)))
        self.tabulate(node)
        if isinstance(node.op, Position):
            self.nodes.append(replace(node, inputs=(self.twins.get(node.inputs[0], node.inputs[0]),)))
            return
        try:
            twin = self.twins[node.outputs[0]] = self.twin(node, target)
        except InvalidNode:
            op = node.op
            if isinstance(op, ops.Quantize) and not _has_int32(node):
                op = replace(op, rounds_once=True)
            self.nodes.append(replace(node, op=op, inputs=tuple(map(without_scales, node.inputs))))
            return
        back = {"float32": ops.Dequantize(), "uint8": ops.Quantize(), twin.type.dtype: ops.Reshape(twin.shape)}
        self.nodes.append(Node(back[node.output.type.dtype], (twin,), node.outputs, node.span))

    def tabulate(self, node: Node) -> None:
        """Records a table for the output, if the node is elementwise and its inputs all depend on one int8 tensor."""
        is_real = all(tensor.type.dtype == "float32" for tensor in node.inputs) or isinstance(node.op, ops.Dequantize)
        if not (is_real and node.op.is_elementwise):
            return
        tables = {tensor: table for tensor in node.inputs if (table := self.table(tensor))}
        sources = {table.source for table in tables.values()}
        if len(sources) != 1 or any(len(each.span) > MAX_SPAN for each in tables.values()):
            return
        if (values := on_samples(node, {tensor: table.values for tensor, table in tables.items()})) is not None:
            if isinstance(node.op, ops.Quantize):
                values = quantized(tables[node.inputs[0]].values, format_of(node.output))
            span = Span() if isinstance(node.op, ops.Quantize | ops.Dequantize) else node.span
            self.tables[node.output] = _Table(
                sources.pop(), values, span.union(*(each.span for each in tables.values()))
            )

    def table(self, tensor: Tensor) -> _Table | None:
        if tensor in self.tables or not (twin := self.twins.get(tensor)) or twin.type.dtype != "int8":
            return self.tables.get(tensor)
        values = dequantized(np.arange(-128, 128), twin)
        return _Table(twin, quantized(values, format_of(tensor)) if is_quantized(tensor) else values)

    def twin(self, node: Node, target: Format | None) -> Tensor:
        """Writes the nodes that compute the output's twin. Raises InvalidNode if it can have none."""
        op, data, output = node.op, node.inputs[0], node.outputs[0]
        if isinstance(op, ops.Quantize):
            require(not _has_int32(node), "it converts int32")
            return self.requantized(self.twins.get(data, data), signed(format_of(output)))
        if isinstance(op, ops.Dequantize):
            require(data in self.twins, "its input is a constant, or has no single scale")
            return self.twins[data]
        if is_quantized(output):
            require(op.moves_values or isinstance(op, ops.MaxPool2D), "it works on stored values")
            require(_has_format(output) and output.type.quantization == data.type.quantization, "it relabels")
            return self.selected(node, signed(format_of(output)))
        require(output.type.dtype == "float32", "it is not real")
        twins = [
            self.twins.get(tensor)
            for tensor in node.inputs
            if tensor.type.dtype == "float32" and not tensor.is_constant
        ]
        # A clamp stays a clamp, which a later pass may fuse, unless it can join a table or needs another scale.
        is_plain = all(
            each and each not in self.looked_up and (format_of(each) == target or not isinstance(op, Elementwise))
            for each in twins
        )
        if op.selects_values and (is_plain or target is None or output not in self.tables):
            return self.selected(node, target)
        if target is None:
            raise InvalidNode("its result is wanted as floats")
        if output in self.tables and target[0] == "int8":
            source, values, self.span = self.tables[output]
            twin = self.apply(Lookup(tuple(quantized(values, target).tolist())), source, quantization=target[1])
            self.looked_up.add(twin)
            return twin
        require(twins and all(twins), "an input of it is not quantised")
        return self.computed(node, [self.twins.get(tensor, tensor) for tensor in node.inputs], target)

    def selected(self, node: Node, target: Format | None) -> Tensor:
        """The twin for an operator that only moves, compares or clamps. Its inputs are brought to one format."""
        op, data = node.op, node.inputs[0]
        count = len(node.inputs) - op.index_inputs
        values, indices = node.inputs[:count], node.inputs[count:]
        if count == 1 and data.is_constant and not is_quantized(data):  # such as an embedding
            return self.apply(op, self.exactly(data, "int8"), *indices)
        require(all(each.is_constant or each in self.twins for each in values), "an input of it is not quantised")
        formats = {format_of(self.twins[each]) for each in values if not each.is_constant}
        has_constants = any(each.is_constant for each in values) or (isinstance(op, ops.Pad) and op.value != 0)
        keeps_format = not (has_constants or op.is_clamp) or (target is None and isinstance(op, ops.Relu))
        if len(formats) == 1 and keeps_format:
            target = formats.pop()
        elif target is None:
            raise InvalidNode("its inputs have no scale in common")
        if isinstance(op, Rescaling):
            return self.rescaled(op, self.twins[data], target)

        def converted(values: Array) -> Array:
            return quantized(dequantized(values, data) if is_quantized(data) else values, target)

        op = replace(op, value=converted(np.array(op.value)).item()) if isinstance(op, ops.Pad) else op
        operands = [
            self.constant(converted(each.values), *target)
            if each.is_constant
            else self.requantized(self.twins[each], target)
            for each in values
        ]
        return self.apply(op, *operands, *indices)
