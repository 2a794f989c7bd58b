"""Random graphs in the shape of a pattern, and inputs that strain them."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from microkiln.compiler.ir.graph import Graph, InvalidNode, Node, Port, SourceOp
from microkiln.compiler.ir.tensor import Array, Quantization, Tensor, TensorType
from microkiln.compiler.ir.verifier import verify, verify_node
from microkiln.compiler.numerics.noise import seeded_inputs
from microkiln.compiler.ops.checks import require
from microkiln.compiler.ops.convolution import Weighted
from microkiln.compiler.ops.pointwise import Pointwise, Quantize
from microkiln.compiler.patterns.language import Either, Expression, OperatorCall, Where
from microkiln.workflows.conformance.layers import RandomLayers
from microkiln.workflows.conformance.operators import GENERATORS

_TRIES = 60  # the most draws of an operator that must take given operands


def with_spans(nodes: Iterable[Node]) -> tuple[Node, ...]:
    """Numbers the nodes as if each were an operator of a file."""
    return tuple(replace(node, span=frozenset([SourceOp(n, node.op.name)])) for n, node in enumerate(nodes))


def graph_of(nodes: Iterable[Node], outputs: Sequence[Tensor] | None = None) -> Graph:
    """Whatever no node computes is an input. By default every result is an output."""
    numbered = with_spans(nodes)
    computed = dict.fromkeys(tensor for node in numbered for tensor in node.outputs)
    inputs = dict.fromkeys(t for node in numbered for t in node.inputs if not t.is_constant and t not in computed)
    graph = Graph(
        tuple(Port(f"in{n}", tensor) for n, tensor in enumerate(inputs)),
        tuple(Port(f"out{n}", tensor) for n, tensor in enumerate(outputs or computed)),
        numbered,
    )
    verify(graph)
    return graph


def hard_inputs(graph: Graph, seed: int = 0) -> list[Array]:
    """Five samples: noise, noise at the two extremes, quiet noise, all lowest and all highest."""

    def samples(tensor: Tensor, noise: Array) -> Array:
        low, high = (np.iinfo(noise.dtype).min, np.iinfo(noise.dtype).max) if noise.dtype.kind in "iu" else (-99, 99)
        middle, zero = (low + high + 1) / 2, tensor.zero_point if tensor.type.quantization else 0
        quiet = np.clip((noise[2] - middle) / 16 + zero, low, high)
        flat = [np.full(tensor.shape, value) for value in (low, high)]
        return np.stack([noise[0], np.where(noise[1] < middle, low, high), quiet, *flat]).astype(noise.dtype)

    return [
        samples(port.tensor, noise) for port, noise in zip(graph.inputs, seeded_inputs(graph, 3, seed), strict=True)
    ]


class Sketch:
    """Draws nodes for expressions. It goes by operators and attributes alone, so they may still not match."""

    def __init__(self, random: RandomLayers, dtype: str = "int8") -> None:
        self.random, self.dtype = random, dtype
        self.nodes: list[Node] = []
        self._drawn: dict[Expression, Tensor] = {}

    def draw(self, expression: Expression, source: Tensor | None = None, **attributes: object) -> Tensor | None:
        """None where any tensor will do. `source` feeds the first operator. Raises InvalidNode on an unlucky draw."""
        if expression in self._drawn:
            return self._drawn[expression]
        if isinstance(expression, Either):
            return self.draw(self.random.pick(*expression.choices), source, **attributes)
        if isinstance(expression, Where):
            return self.draw(expression.inner, source, **{**attributes, **expression.attributes})
        if not isinstance(expression, OperatorCall):
            return source
        arguments = expression.arguments or ()
        operands = [self.draw(part, None if n else source) for n, part in enumerate(arguments)] or [source]
        node = self._node(expression.name, operands, attributes)
        self.nodes.append(node)
        self._drawn |= zip((expression, *arguments), (node.outputs[0], *node.inputs), strict=False)
        return node.outputs[0]

    def _node(self, name: str, operands: Sequence[Tensor | None], attributes: Mapping[str, object]) -> Node:
        for _ in range(_TRIES if name in GENERATORS else 0):
            with suppress(InvalidNode):
                node = self.random.either_rounding(_retyped(GENERATORS[name](self.random), self.dtype))
                known: dict[str, Any] = {key: value for key, value in attributes.items() if key in vars(node.op)}
                return _fed(replace(node, op=replace(node.op, **known)), operands) if known or any(operands) else node
        raise InvalidNode(f"no random {name} takes these operands")


def _retyped(node: Node, dtype: str) -> Node:
    """An int8 node's counterpart in int16, uint8 or float32, over about the same real values."""
    if dtype == "int8":
        verify_node(node)
        return node
    weights, bias = node.inputs[1:] if isinstance(node.op, Weighted) else (None, None)

    def counterpart(tensor: Tensor) -> Tensor:
        if dtype == "float32" and isinstance(node.op, Quantize) and tensor is node.output:
            return tensor
        if dtype == "float32" and (tensor is bias or tensor.type.dtype == "int8"):
            data = None if tensor.data is None else np.asarray(tensor.data / (4096 if tensor is bias else 128), dtype)
            return Tensor(tensor.name, TensorType(dtype, tensor.shape), data)
        if tensor is bias and dtype == "int16":
            return Tensor.constant(tensor.name, tensor.values.astype(np.int64))
        if tensor.type.dtype != "int8" or (tensor is weights and dtype == "int16"):
            return tensor
        scale, zero_point = (tensor.scale / 256, 0) if dtype == "int16" else (tensor.scale, tensor.zero_point + 128)
        if tensor.scale == 2**-8 and dtype == "int16":  # a probability, which has 15 bits
            scale *= 2
        data = None if tensor.data is None else np.asarray(tensor.data.astype(int) + 128).astype(dtype)
        return Tensor(tensor.name, TensorType(dtype, tensor.shape, Quantization.per_tensor(scale, zero_point)), data)

    new = {tensor: counterpart(tensor) for tensor in (*node.inputs, *node.outputs)}
    retyped = Node(node.op, tuple(new[t] for t in node.inputs), tuple(new[t] for t in node.outputs))
    verify_node(retyped)
    require(not isinstance(node.op, Pointwise) or node.op.lowest_input(retyped) is None, "noise would end the run")
    return retyped


def _fed(node: Node, operands: Sequence[Tensor | None]) -> Node:
    """The node with these operands in place of its own, and its output to suit."""
    inputs = tuple(new or old for old, new in zip(node.inputs, [*operands, *[None] * len(node.inputs)], strict=False))
    old, new, output = node.inputs[0], inputs[0], node.output
    resized = {
        tensor: replace(tensor, type=replace(tensor.type, shape=new.shape))
        for tensor in node.inputs
        if not tensor.is_constant and tensor.shape == old.shape != new.shape
    }
    inputs = tuple(resized.get(tensor, tensor) for tensor in inputs)
    (shape,), choices = node.op.output_shapes(inputs), [output.type.quantization]
    if old.type.quantization == output.type.quantization:
        choices.insert(0, new.type.quantization)
    elif old.type.quantization and new.type.quantization and output.type.quantization:
        choices.insert(0, Quantization.per_tensor(output.scale * new.scale / old.scale, output.zero_point))
    for quantization in choices:
        fed = Node(
            node.op, inputs, (replace(output, type=replace(output.type, shape=shape, quantization=quantization)),)
        )
        with suppress(InvalidNode):
            verify_node(fed)
            return fed
    raise InvalidNode("no scale suits its output")
