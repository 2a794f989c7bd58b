"""Float results differ in their last bits with the order of a sum. This says where, and by how much they may."""

import numpy as np

from microkiln.compiler import ops
from microkiln.compiler.ops.movement import Movement
from microkiln.compiler.ops.rearrange import Rearrangement

_EXACT = Movement, Rearrangement, ops.Reshape, ops.Dequantize, ops.Cast, ops.Gather, ops.SelectV2
_SHARE = 1e-4
_NUDGE = 3e-6
_LARGEST = 1e6


def rounded_tensors(graph):
    """The floats that may differ from the reference's, each with those that its error comes from."""
    rounded = {}
    for _ in range(1 + bool(graph.states)):
        for node in graph.nodes:
            earlier = {source for tensor in node.inputs for source in rounded.get(tensor, ())}
            if earlier or not isinstance(node.op, _EXACT):
                sources = earlier | {each for each in (*node.inputs, *node.outputs) if _is_float(each)}
                rounded |= {each: sources for each in node.outputs if _is_float(each)}
        rounded |= {state.before: rounded[state.after] for state in graph.states if state.after in rounded}
    return rounded


def tolerance(tensor, values, rounded):
    """A sum is as wrong as the largest value that went into it allows."""
    sources = (values[each] for each in rounded.get(tensor, ()) if not each.is_constant)
    return _SHARE * max(map(_magnitude, sources), default=0)


def is_steady(node, values, rounded):
    """Its results are finite, and stay within the tolerance when its rounded inputs change in their last bits."""
    if not all(_magnitude(values[each]) < _LARGEST for each in node.outputs if _is_float(each)):
        return False
    if not any(each in rounded for each in node.inputs):
        return True
    generator = np.random.default_rng(0)

    def nudged(tensor, sign):
        value = tensor.values if tensor.is_constant else values[tensor]
        signs = sign or generator.choice([-1, 1], tensor.shape)
        return np.float32(value + signs * _NUDGE * _magnitude(value)) if tensor in rounded else value

    return all(
        _magnitude(np.float64(result) - values[tensor]) <= tolerance(tensor, values, rounded) / 2
        for sign in (1, -1, None, None)
        for tensor, result in zip(
            node.outputs, node.op.evaluate(node, [np.asarray(nudged(t, sign)) for t in node.inputs]), strict=True
        )
    )


def _is_float(tensor):
    return tensor.type.dtype == "float32"


def _magnitude(values):
    return float(np.abs(values).max(initial=0))
