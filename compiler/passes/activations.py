"""Makes a clamp the fused activation of the operator before it."""

import math

from microkiln.compiler.ir.graph import Graph, Node
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.ops import OPERATORS, Clamp, Maximum, Minimum, Reshape
from microkiln.compiler.ops.quantized import (
    Activation,
    activation_of,
    activation_range,
    is_quantized,
    real_range,
    with_activation,
)
from microkiln.compiler.passes.rewrite import rewrite
from microkiln.compiler.passes.substitution import has_trait, is_any, like
from microkiln.compiler.patterns import Match, is_constant, is_op

Range = tuple[float, float]

CLAMPS = tuple(kind for kind in OPERATORS.values() if issubclass(kind, Clamp))
_FUSED: tuple[Activation, ...] = "none", "relu", "relu6", "relu_n1_to_1"
_HOST = has_trait("fuses_activation").optional(is_op("RESHAPE"))
_CLAMPED = has_trait("is_clamp", _HOST) | is_any((Maximum, Minimum), _HOST, is_constant())


@rewrite(_CLAMPED, opt_level=1)
def fuse_activations(match: Match) -> list[Node] | None:
    """It fuses where the clamp keeps the scale, and some activation has exactly the combined bounds."""
    host, *_, clamp = match.nodes
    result, output, fused = host.output, clamp.output, activation_of(host.op)
    if not (is_quantized(result) or result.type.dtype == "float32") or clamp.inputs[0].shape != output.shape:
        return None
    scales = {tensor.type.quantization for tensor in (result, clamp.inputs[0], output)}
    if len(scales) > 1 or (bounds := _bounds(clamp)) is None:
        return None
    wanted = tuple(min(max(end, bounds[0]), bounds[1]) for end in _range(fused, result))
    if not (fitting := [name for name in (fused, *_FUSED) if _range(name, result) == wanted]):
        return None
    op = with_activation(host.op, fitting[0])
    if result.shape == output.shape:
        return [Node(op, host.inputs, (output,))]
    inner = like(output, result.shape)
    return [Node(op, host.inputs, (inner,)), Node(Reshape(output.shape), (inner,), (output,))]


def known_range(tensor: Tensor, graph: Graph) -> Range:
    """Bounds on the stored values of a quantised or float32 tensor."""
    node = graph.producers.get(tensor)
    return _range(activation_of(node.op) if node and len(node.outputs) == 1 else "none", tensor)


def _range(activation: Activation, tensor: Tensor) -> Range:
    return activation_range(activation, tensor) if is_quantized(tensor) else real_range(activation)


def _bounds(clamp: Node) -> Range | None:
    if clamp.op.is_clamp:
        return _range(activation_of(clamp.op), clamp.output)
    if not is_quantized(clamp.output):
        return None  # unlike an activation, it would replace NaN
    values = clamp.inputs[1].values
    if not (values == (bound := values.flat[0].item())).all():
        return None
    return (bound, math.inf) if isinstance(clamp.op, Maximum) else (-math.inf, bound)
