"""The way back to TensorFlow Lite for a QUANTIZE whose ties go to the even number."""

import numpy as np

from microkiln.compiler import ops
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.passes.substitution import like


def with_named_rounding(node: Node) -> list[Node]:
    """ROUND takes ties to even. The multiple of the scale that comes of it leaves QUANTIZE none."""
    if node.op != ops.Quantize(rounds_once=True) or (data := node.inputs[0]).type.dtype != "float32":
        return [node]
    scale = Tensor.constant("scale", np.array([node.output.scale], np.float32))
    steps, whole, real = (like(data, data.shape) for _ in range(3))
    return [
        Node(ops.Div(), (data, scale), (steps,), node.span),
        Node(ops.Round(), (steps,), (whole,), node.span),
        Node(ops.Mul(), (whole, scale), (real,), node.span),
        Node(ops.Quantize(), (real,), node.outputs, node.span),
    ]
