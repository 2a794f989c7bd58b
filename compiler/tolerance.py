"""How far a right answer may lie from another right answer."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Literal

import numpy as np

from microkiln.compiler.ir.graph import Graph, Node
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.ops.control import Control
from microkiln.compiler.ops.detection import DetectionPostProcess

Arithmetic = Literal["integer", "float", "hybrid"]

# Shares of the largest value expected. Float sums depend on their order. Other runtimes quantise a hybrid layer's
# input as it runs, which moves each value by up to 1/254 of the largest, and that adds up from layer to layer.
SHARES: dict[Arithmetic, float] = {"integer": 0, "float": 1e-4, "hybrid": 3e-2}
_FLOOR = 1e-7


@lru_cache(maxsize=2)  # since it is asked for each tensor
def arithmetic_of(graph: Graph, is_foreign: bool = True) -> Arithmetic:
    """Conversions to and from float are exact, so float ports around an integer core leave it "integer".

    Hybrid layers are float ones to microkiln, so they count only against another runtime's, `is_foreign`, answers.
    """
    in_float = [node for node in _all_nodes(graph) if _computes_in_float(node)]
    weighing = (node for node in in_float if not isinstance(node.op, DetectionPostProcess))
    if is_foreign and any(_is_quantized_weight(tensor) for node in weighing for tensor in node.inputs):
        return "hybrid"
    return "float" if in_float else "integer"


def default_tolerance(graph: Graph, expected: Array, is_foreign: bool = True) -> float:
    """The largest absolute difference allowed in one of the graph's tensors, which should be `expected`."""
    if expected.dtype.kind != "f" or not (share := SHARES[arithmetic_of(graph, is_foreign)]):
        return 0
    return max(share * float(np.abs(expected[np.isfinite(expected)]).max(initial=0)), _FLOOR)


def _all_nodes(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        yield node
        for inner in node.op.graphs if isinstance(node.op, Control) else ():
            yield from _all_nodes(inner)


def _computes_in_float(node: Node) -> bool:
    takes_floats = any(map(_is_float, node.inputs)) or isinstance(node.op, DetectionPostProcess)  # which makes its own
    return not node.op.is_view and takes_floats and any(map(_is_float, node.outputs))


def _is_float(tensor: Tensor) -> bool:
    return tensor.type.dtype.startswith("float")


def _is_quantized_weight(tensor: Tensor) -> bool:
    return tensor.is_constant and tensor.type.quantization is not None and tensor.type.dtype in ("int8", "uint8")
