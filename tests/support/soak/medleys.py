"""Networks of any operators and types. Each piece is a random .tflite file, fed with what earlier pieces computed."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

import microkiln
from microkiln.compiler import ops
from microkiln.compiler.ir.graph import Graph, InvalidNode, Node, Port
from microkiln.compiler.ir.tensor import Tensor, TensorType
from microkiln.compiler.ir.verifier import verify, verify_node
from microkiln.compiler.reference import Reference
from microkiln.errors import MicrokilnError
from microkiln.workflows.conformance.graphs import with_spans
from tests.support import random_arithmetic, random_files, random_movement, streaming_files
from tests.support.random_graphs import Random
from tests.support.soak.floats import is_steady, rounded_tensors

SAMPLES = 3
_MOST_WORK = 200_000  # steps in one piece
_FORMS = [
    *((random_arithmetic.RandomArithmetic, *form) for form in random_arithmetic.FORMS),
    *((random_arithmetic.RandomArithmetic, *form) for form in random_files.FORMS * 2),
    *(
        (random_movement.RandomMovement, kind, dtype)
        for kind, (some, others) in random_movement.ORACLES.items()
        for dtype in (*some, *others) * 2
    ),
]


def medley(seed, size):
    """The graph, and samples that suit it."""
    net, pieces = _Medley(seed), 0
    while pieces < size:
        before = net.copy()
        with suppress(InvalidNode, MicrokilnError), np.errstate(all="ignore"):
            if net.graft(*net.piece()):
                pieces += 1
                continue
        net = before
    used = {tensor for node in net.nodes for tensor in node.inputs}
    graph = net.graph([each for each in net.results if each not in used or net.random.between(0, 8) == 0])
    return graph, list(net.samples.values())


class _Medley:
    def __init__(self, seed):
        self.random = Random(seed)
        self.nodes, self.states, self.results, self.samples = [], [], [], {}

    def copy(self):
        other = _Medley(0)
        other.random, other.samples = self.random, dict(self.samples)
        other.nodes, other.states, other.results = [*self.nodes], [*self.states], [*self.results]
        return other

    def graph(self, outputs):
        graph = Graph(
            _ports("x", self.samples), _ports("y", outputs), with_spans(self.nodes), states=tuple(self.states)
        )
        verify(graph)
        return graph

    def source(self):
        return self.results[-min(len(self.results), self.random.pick(1, 1, 1, 1, 2, 3, 5))]

    def piece(self):
        """A small graph, and samples for it."""
        random, seed = self.random, self.random.between(0, 2**32)
        if random.between(0, 11) == 0:
            layers = streaming_files.random_layers(random.pick(*streaming_files.FORMS), 1, seed)
            return microkiln.load(streaming_files.file_of(layers)), streaming_files.samples_of(layers)
        source = self.source() if self.results and random.between(0, 5) else None
        kind, form, dtype = random.pick(*[f for f in _FORMS if source and f[2] == source.type.dtype] or _FORMS)
        maker = kind(seed)
        if source and source.type.dtype == dtype:
            _start_from(source, maker)
        try:
            nodes = maker.nodes(form, dtype, 1)
            content, samples = random_files.file_of(nodes), maker.samples(nodes)
        except (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError):
            raise InvalidNode("the form does not suit the source") from None
        return self.controlled(microkiln.load(content), samples)

    def controlled(self, piece, samples):
        """Now and then, it is a branch or the body of a loop."""
        kind, inputs = self.random.pick(*[None] * 12, _branch, _loop), [port.tensor for port in piece.inputs]
        if not kind or not piece.nodes:
            return piece, samples
        node, control = kind(piece, [replace(each) for each in inputs])
        values = (np.arange(SAMPLES) + self.random.between(0, 1)).astype(control.type.dtype)
        return Graph(_ports("x", node.inputs), _ports("y", node.outputs), (node,)), [values, *samples]

    def graft(self, piece, samples):
        """Whether the piece makes a network whose answers are defined, and tell something."""
        if not piece.inputs or sum(node.op.work(node) for node in piece.nodes if node.op.name != "WHILE") > _MOST_WORK:
            return False
        new, linked, known = {}, self.random.pick(*piece.inputs), len(self.nodes)
        for port, values in zip(piece.inputs, samples, strict=True):
            is_counter = piece.nodes and piece.nodes[0].op.name == "WHILE" and port is piece.inputs[0]
            if self.results and not is_counter and (port is linked or self.random.pick(False, True)):
                new[port.tensor] = self.feeding(port.tensor.type)
            else:
                self.samples[port.tensor] = np.resize(values, (SAMPLES, *port.tensor.shape))
        self.nodes += [replace(node, inputs=tuple(new.get(t, t) for t in node.inputs)) for node in piece.nodes]
        self.states += [replace(state, after=new.get(state.after, state.after)) for state in piece.states]
        outputs = [new.get(port.tensor, port.tensor) for port in piece.outputs]
        self.results += [each for each in outputs if not each.is_constant and each not in self.results]
        reference = Reference(graph := self.graph(outputs))
        traces = [reference.trace([each[n, ...] for each in self.samples.values()]) for n in range(SAMPLES)]
        rounded = rounded_tensors(graph)
        return all(is_steady(node, values, rounded) for node in graph.nodes[known:] for values in traces) and any(
            (values[each] != traces[0][each]).any() for each in outputs if not each.is_constant for values in traces
        )

    def feeding(self, wanted):
        """An earlier result of that type, or one that is cut, repeated and converted to it."""
        if fitting := [each for each in self.results[-5:] if each.type == wanted]:
            return self.random.pick(fitting[-1], *fitting)
        data = self.source()
        if data.shape != wanted.shape and data.type.size != wanted.size:
            data = self.moved(ops.Reshape((data.type.size,)), data)
            if data.type.size < wanted.size:
                data = self.moved(ops.Tile((-(-wanted.size // data.type.size),)), data)
            start = self.random.between(0, data.type.size - wanted.size)
            data = self.moved(ops.Slice((start,), (wanted.size,), (1,)), data)
        if data.shape != wanted.shape:
            data = self.moved(ops.Reshape(wanted.shape), data)
        if data.type == wanted:
            return data
        for op in ops.Quantize(), ops.Dequantize():
            with suppress(InvalidNode):
                return self.add(op, data, wanted)
        return self.add(ops.Cast(), data, wanted)

    def moved(self, op, data):
        return self.add(op, data, replace(data.type, shape=op.output_shapes([data])[0]))

    def add(self, op, data, result):
        verify_node(node := Node(op, (data,), (Tensor("tensor", result),)))
        self.nodes.append(node)
        return node.output


def _start_from(source, maker):
    """The first shape and tensor that the maker draws are those of the source. Most forms derive the rest from them."""

    def once(name, value):
        setattr(maker, name, lambda *_, **__: (delattr(maker, name), value)[1])

    once("shape", list(source.shape))
    once("tensor", Tensor("tensor", source.type))


def _ports(prefix, tensors):
    return tuple(Port(f"{prefix}{index}", tensor) for index, tensor in enumerate(tensors))


def _scalar(dtype):
    return Tensor("control", TensorType(dtype, ()))


def _branch(piece, inputs):
    """The piece, or else ones."""
    outputs, condition = [replace(port.tensor) for port in piece.outputs], _scalar("bool")
    ones = [replace(each, data=np.ones(each.shape, each.type.dtype)) for each in outputs]
    otherwise = Graph(_ports("x", map(replace, inputs)), _ports("y", ones), ())
    return Node(ops.If(piece, otherwise), (condition, *inputs), tuple(outputs)), condition


def _loop(piece, inputs):
    """The piece's output becomes its last input, as often as the counter says."""
    counter, inside, less, asked, goes_on = (_scalar(dtype) for dtype in ["int32"] * 4 + ["bool"])
    one, zero = (Tensor.constant("number", np.array(n, np.int32)) for n in (1, 0))
    *fixed, carried = [port.tensor for port in piece.inputs]
    if fixed:
        raise InvalidNode("it has several inputs")
    body = Graph(
        _ports("x", [inside, carried]),
        _ports("y", [less, piece.outputs[0].tensor]),
        (Node(ops.Sub(), (inside, one), (less,)), *piece.nodes),
    )
    test = Node(ops.Greater(), (asked, zero), (goes_on,))
    condition = Graph(_ports("x", [asked, replace(carried)]), _ports("y", [goes_on]), (test,))
    return Node(ops.While(condition, body), (counter, *inputs), (_scalar("int32"), replace(carried))), counter
