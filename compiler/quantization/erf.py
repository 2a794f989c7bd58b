"""The error function, which has no kernel. It joins a GELU or a lookup table, or else is expanded into a formula."""

import math
from dataclasses import dataclass, replace

import numpy as np

from microkiln.compiler import ops
from microkiln.compiler.ir.graph import Graph, Node
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.ops import functions, logic
from microkiln.compiler.ops.builder import Builder
from microkiln.compiler.ops.division import Div

# atanh(erf(x)) / x as a polynomial in x squared, highest power first. It is fitted to give erf within 1 part in 10^7.
_ERF_SERIES = 1.4185238e-7, -5.668478e-6, 8.763734e-5, -6.197847e-4, -1.9183078e-4, 0.10276906, 1.1283793


@dataclass(frozen=True)
class Erf(functions.RealFunction):
    """No graph holds one after `convert_qdq`."""

    name = "ERF"
    function = np.vectorize(math.erf, otypes=[np.float64])

    def expand(self, builder: Builder, data: Tensor) -> Tensor:
        square = builder.apply(functions.Square(), data)
        series = builder.constant(_ERF_SERIES[0])
        for term in _ERF_SERIES[1:]:
            series = builder.apply(ops.Add(), builder.apply(ops.Mul(), square, series), term)
        return builder.apply(ops.Tanh(), builder.apply(ops.Mul(), data, series))


@dataclass(frozen=True)
class Erfc(Erf):
    name = "ERFC"
    function = np.vectorize(math.erfc, otypes=[np.float64])

    def expand(self, builder: Builder, data: Tensor) -> Tensor:
        """erfc(x) is 2 gelu(u) / u for u = -x sqrt 2. The formula keeps u finite and away from 0."""
        scaled = builder.apply(ops.Mul(), data, -math.sqrt(2))
        scaled = builder.apply(ops.Minimum(), 20, builder.apply(ops.Maximum(), -20, scaled))
        is_tiny = builder.apply(logic.Less(), builder.apply(ops.Abs(), scaled), 1e-9, dtype="bool")
        scaled = builder.apply(logic.SelectV2(), is_tiny, 1e-9, scaled, dtype="float32")
        return builder.apply(ops.Mul(), builder.apply(Div(), builder.apply(functions.Gelu(), scaled), scaled), 2)


def with_erf_expanded(graph: Graph) -> Graph:
    nodes: list[Node] = []
    for node in graph.nodes:
        if isinstance(node.op, Erf):
            node.op.expand(Builder(node.output.name, node.span, nodes), node.inputs[0])
            nodes[-1] = replace(nodes[-1], outputs=node.outputs)
        else:
            nodes.append(node)
    return replace(graph, nodes=tuple(nodes))
