"""Turns a subgraph's operators into nodes. `operators` converts each that needs no other subgraph."""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from microkiln.compiler.frontends.tflite.allocation import Allocation
from microkiln.compiler.frontends.tflite.entry import Entry
from microkiln.compiler.frontends.tflite.file import TfliteFile
from microkiln.compiler.frontends.tflite.lists import list_writes
from microkiln.compiler.frontends.tflite.operators import NAMES, convert
from microkiln.compiler.frontends.tflite.shapes import shaped
from microkiln.compiler.frontends.tflite.understood import require_all_read, require_known
from microkiln.compiler.frontends.tflite.variables import Variables
from microkiln.compiler.ir import limits
from microkiln.compiler.ir.graph import InvalidNode, Node, Span
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.ir.verifier import verify_node
from microkiln.compiler.ops import Opaque, Reshape
from microkiln.compiler.ops.checks import require
from microkiln.compiler.ops.quantized import is_quantized
from microkiln.errors import MicrokilnError

_SMALL_BYTES = 4096  # a constant may grow to this while the file is read
_WEIGHTED = "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"

# For an operator that concerns other subgraphs or variables: gives its nodes, and the tensors that are its outputs.
Handler = Callable[["Subgraph", Entry], tuple[list[Node], Sequence[Tensor]]]


@dataclass
class Context:
    """What the subgraphs of one file share."""

    file: TfliteFile
    handlers: Mapping[str, Handler]
    custom_operators: bool
    fixed: Container[Hashable] = ()  # the resource variables that no run assigns, as far as that is known
    variables: dict[Hashable, Tensor] = field(default_factory=dict)  # by resource name, or by subgraph and tensor
    handles: dict[Tensor, Hashable] = field(default_factory=dict)
    initialized: set[Hashable] = field(default_factory=set)  # the variables that CALL_ONCE has assigned
    assigned: set[Hashable] = field(default_factory=set)  # and those assigned since then
    spectra: dict[Tensor, Tensor] = field(default_factory=dict)  # for a complex tensor, the floats that hold it


class Subgraph:
    def __init__(self, context: Context, index: int, variables: Variables, depth: int = 0) -> None:
        limits.DEPTH.require(depth)
        self.context, self.file, self.index, self.variables, self.depth = context, context.file, index, variables, depth
        self.table = self.file.subgraph(index)
        self.file.allowance.spend(limits.OPERATORS, self.table.OperatorsLength() + bool(depth))
        self.operators = self.file.elements(self.table, "Operators")
        self.tensors: dict[int, Tensor] = {}
        self._list_writes = {each.concatenation: each for each in list_writes(self.file, self.table)} if depth else {}
        self._skipped = {position for each in self._list_writes.values() for position in each.slices}

    def tensor(self, index: int) -> Tensor:
        if index not in self.tensors:
            tensor = self.file.tensor(self.table, index)
            if self.table.Tensors(index).IsVariable() and tensor.type.dtype in limits.NUMPY_TYPES:
                tensor = self.variable((self.index, index), tensor)
            self.tensors[index] = tensor
        return self.tensors[index]

    def value(self, index: int) -> Tensor:
        """The tensor, or its latest value if it is a variable."""
        tensor = self.tensor(index)
        return self.variables.read(tensor) if tensor in self.variables else tensor

    def variable(self, key: Hashable, like: Tensor) -> Tensor:
        """A new one starts as TensorFlow Lite Micro resets it."""
        if key not in self.context.variables:
            self.file.allowance.spend(limits.CONSTANT_BYTES, like.type.nbytes)
            zero = like.zero_point if like.type.quantization and like.type.dtype == "int8" else 0
            initial = np.full(like.shape, zero, like.type.dtype)
            self.context.variables[key] = self.variables.declare(like.name, initial, like.type.quantization)
        return self.context.variables[key]

    def call(self, index: int, inputs: Sequence[Tensor], variables: Variables) -> tuple[list[Node], list[Tensor]]:
        """The nodes of another subgraph on these inputs, and its outputs."""
        inner = Subgraph(self.context, index, variables, self.depth + 1)
        places = self.file.numbers(inner.table, "Inputs")
        require(len(places) == len(inputs), f"it gives subgraph {index} {len(inputs)} inputs, not {len(places)}")
        nodes, given = _relabelled(inputs, [self.file.tensor(inner.table, place) for place in places])
        inner.tensors.update(zip(places, given, strict=True))
        for position, table in enumerate(inner.operators):
            for node in inner.read(position, frozenset()):
                if isinstance(node.op, Opaque):
                    name = self.file.operator_name(table)
                    raise InvalidNode(f"in subgraph {index}, operator {position} ({name}): {node.op.reason}")
                nodes.append(node)
        return nodes, [inner.value(place) for place in self.file.numbers(inner.table, "Outputs")]

    def read(self, position: int, span: Span, allocation: Allocation | None = None) -> list[Node]:
        if position in self._skipped:
            return []
        table = self.operators[position]
        name, places = self.file.operator_name(table), self.file.numbers(table, "Outputs")
        limits.OPERANDS.require(table.InputsLength() + len(places))
        given = [None if index == -1 else self.tensor(index) for index in self.file.numbers(table, "Inputs")]
        stored = tuple(map(self.tensor, places))
        entry = Entry(self.file, table, given, stored, allocation, self.variables, self.context.custom_operators)
        write, is_known = self._list_writes.get(position), name in NAMES or name in self.context.handlers
        try:
            if is_known:
                require_known(name, entry)
            if handler := self.context.handlers.get(name):
                nodes, outputs = handler(self, entry)
                require(len(outputs) == len(stored), f"it has {len(stored)} outputs, not {len(outputs)}")
                views, outputs = _relabelled(outputs, stored)
                nodes += views
            elif name == "RESHAPE" and entry.input(0) in self.context.spectra:
                nodes, outputs = [], [self._reshaped_spectrum(entry)]
            else:
                settled = {t: self.variables.read(t) for t in given if t and t in self.variables}
                drafts = (
                    write.nodes(list(map(self.value, write.operands)), stored[0]) if write else convert(name, entry)
                )
                nodes = _settle(drafts, settled, self.file.allowance, not self._widens_weights(name, entry, places))
                self.variables.follow(settled)
                outputs = [settled.get(tensor, tensor) for tensor in stored]
            if is_known and not write:
                require_all_read(entry)
        except InvalidNode as reason:
            return [Node(Opaque(str(reason)), tuple(filter(None, given)), stored, span)]
        self.tensors.update(zip(places, outputs, strict=True))
        return [replace(node, span=span) for node in nodes]

    def _reshaped_spectrum(self, entry: Entry) -> Tensor:
        (view,) = convert("RESHAPE", entry)
        spectrum = shaped(view.inputs[0], view.op.output_shapes(view.inputs)[0])
        self.context.spectra[spectrum] = self.context.spectra[view.inputs[0]]
        return spectrum

    def _widens_weights(self, name: str, entry: Entry, places: Sequence[int]) -> bool:
        """Whether it only makes floats of one layer's int8 weights, which a pass can then leave as they are."""
        if name != "DEQUANTIZE" or entry.input(0).type.dtype != "int8":
            return False
        return self._readers.get(places[0]) in [[(each, 1)] for each in _WEIGHTED]

    @cached_property
    def _readers(self) -> Mapping[int, list[tuple[str, int]]]:
        """For each tensor, the names of the operators that read it, and which of their inputs it is."""
        readers = defaultdict(list)
        for table in self.operators:
            name = self.file.operator_name(table)
            for position, index in enumerate(self.file.numbers(table, "Inputs")):
                readers[index].append((name, position))
        return readers


def _relabelled(tensors: Sequence[Tensor], declared: Sequence[Tensor]) -> tuple[list[Node], list[Tensor]]:
    """Bytes pass between subgraphs as they are, and each side reads them with its own scales."""
    views, results = [], list(tensors)
    for index, (tensor, wanted) in enumerate(zip(tensors, declared, strict=True)):
        scales = wanted.type.quantization
        if is_quantized(tensor) and scales and scales != tensor.type.quantization:
            results[index] = replace(tensor, type=replace(tensor.type, quantization=scales))
            views += [] if tensor.is_constant else [Node(Reshape(tensor.shape), (tensor,), (results[index],))]
    return views, results


def _settle(
    drafts: Sequence[Node], settled: dict[Tensor, Tensor], allowance: limits.Allowance, may_fold: bool
) -> list[Node]:
    """Infers each shape again, since stored ones can be stale or absent, and folds what later operators may need as a
    constant: shapes, and weights stored in another type. `settled` gets what each drafted tensor has become."""
    nodes: list[Node] = []
    for draft in drafts:
        inputs = tuple(settled.get(tensor, tensor) for tensor in draft.inputs)
        shapes = draft.op.output_shapes(inputs)
        require(len(shapes) == len(draft.outputs), f"it has {len(draft.outputs)} outputs, not {len(shapes)}")
        results = tuple(
            tensor if tensor.shape == shape else replace(tensor, type=replace(tensor.type, shape=shape))
            for tensor, shape in zip(draft.outputs, shapes, strict=True)
        )
        for tensor in results:
            limits.require_bounded(tensor)
        node = Node(draft.op, inputs, results)
        verify_node(node)
        if may_fold and _folds(node):
            allowance.fold(node)
            results = _evaluated(node)
        else:
            allowance.keep(node)
            nodes.append(node)
        settled.update(zip(draft.outputs, results, strict=True))
    return nodes


def _folds(node: Node) -> bool:
    if all(tensor.type.size == 0 for tensor in node.outputs):
        return True
    known = node.op.has_reference and all(tensor.is_constant for tensor in node.inputs)
    room = max(_SMALL_BYTES, 4 * sum(tensor.type.nbytes for tensor in node.inputs))
    return known and all(not each.type.quantization and each.type.nbytes <= room for each in node.outputs)


def _evaluated(node: Node) -> tuple[Tensor, ...]:
    if all(tensor.type.size == 0 for tensor in node.outputs):
        return tuple(replace(tensor, data=np.empty(tensor.shape, tensor.type.dtype)) for tensor in node.outputs)
    try:
        values = node.op.evaluate(node, [tensor.values for tensor in node.inputs])
    except MicrokilnError as error:
        raise InvalidNode(error.message) from None
    return tuple(replace(tensor, data=np.asarray(data)) for tensor, data in zip(node.outputs, values, strict=True))
