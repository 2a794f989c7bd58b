"""What a classifier's output holds, going by the graph that computes it."""

import math
from collections.abc import Callable
from enum import Enum, auto

import numpy as np

from microkiln.compiler.ir.graph import Graph, Node
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.ops import Lookup
from microkiln.compiler.ops.quantized import real_range
from microkiln.workflows.samples.conversion import held_range, is_quantized

Range = tuple[float, float]

_ANY, _UNKNOWN = (-math.inf, math.inf), (math.nan, math.nan)
_SLACK = 0.02  # a quantised probability may overshoot 0 or 1 by this much
_MOVING = {"RESHAPE", "COPY", "TRANSPOSE", "QUANTIZE", "DEQUANTIZE", "CAST", "SLICE"}
_KEEPING = _MOVING | {"GATHER", "MEAN", "REDUCE_MAX", "REDUCE_MIN", "AVERAGE_POOL_2D", "MAX_POOL_2D", "ROUND"}
# Each of these functions takes its extreme values at the ends of its operands' ranges.
_MONOTONIC: dict[str, Callable[..., Array]] = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": lambda a, b: np.where((a == 0) | (b == 0), 0, a * b),
    "DIV": lambda a, b: a / b if b.min() > 0 or b.max() < 0 else np.array(_ANY),
    "MINIMUM": np.minimum,
    "MAXIMUM": np.maximum,
    "NEG": np.negative,
    "EXP": np.exp,
    "LOG": lambda a: np.log(a.clip(0)),
}


class Meaning(Enum):
    SCORES = auto()  # one for each class
    CLASS = auto()  # the class itself, or the best classes in order
    PROBABILITY = auto()  # this and the next two describe the second of two classes
    LOG_PROBABILITY = auto()
    LOGIT = auto()


def meaning_of(output: Tensor, graph: Graph) -> Meaning:
    """Raises ValueError if the output does not give one class for each sample."""
    tensor = output
    while (node := graph.producers.get(tensor)) and node.op.name in _MOVING:
        tensor = node.inputs[0]
    origin, size = node.op.name if node else "", output.type.size
    if node and origin == "TOPK_V2" and tensor is node.outputs[1] and size in output.shape:
        return Meaning.CLASS
    if origin in ("TOPK_V2", "TFLite_Detection_PostProcess") or (size > 1 and origin in ("ARG_MAX", "ARG_MIN")):
        raise ValueError(f"output 0 comes from {origin}, and is not one score for each class")
    if size > 1:
        if size not in output.shape:
            raise ValueError(f"output 0 is {output.type}, which is not one score for each class")
        return Meaning.SCORES
    if origin in ("ARG_MAX", "ARG_MIN") or (output.type.dtype != "float32" and not is_quantized(output)):
        return Meaning.CLASS
    low, high = _ranges(graph).get(output) or (held_range(output) if is_quantized(output) else _UNKNOWN)
    if low >= -_SLACK and 0.5 < high <= 1 + _SLACK:
        return Meaning.PROBABILITY
    if low < 0 < high:
        return Meaning.LOGIT
    if origin == "LOG" and high <= 0:
        return Meaning.LOG_PROBABILITY
    known = "whose range the graph does not show" if math.isnan(low) else f"from {low:.3g} to {high:.3g}"
    raise ValueError(
        f"output 0 is one value, {known}, so it is not known to be a probability or a logit. "
        "Save it with --output, and apply your own threshold"
    )


def _ranges(graph: Graph) -> dict[Tensor, Range]:
    """Bounds on the real values of each computed tensor."""
    found: dict[Tensor, Range] = {}
    for node in graph.nodes:
        with np.errstate(all="ignore"):
            computed = _computed(node, found)
        for tensor in node.outputs:
            low, high = held_range(tensor)
            if is_quantized(tensor):
                found[tensor] = float(np.fmax(computed[0], low)), float(np.fmin(computed[1], high))
            else:
                found[tensor] = computed
    return found


def _computed(node: Node, found: dict[Tensor, Range]) -> Range:
    name, ends = node.op.name, np.array(_ANY)

    def operand(tensor: Tensor) -> Range:
        return found.get(tensor) or _own_range(tensor)

    if node.op.graphs or not node.op.has_reference:
        return _UNKNOWN
    if node.op.result_range != _ANY:
        return node.op.result_range
    if name in _KEEPING or node.op.is_clamp:
        ends = np.array(operand(node.inputs[0]))
    elif isinstance(node.op, Lookup):
        ends = (np.array(node.op.results) - node.output.zero_point) * node.output.scale
    elif name == "CONCATENATION":
        ends = np.array(list(map(operand, node.inputs)))
    elif name in _MONOTONIC:
        ends = _MONOTONIC[name](*np.meshgrid(*map(operand, node.inputs)))
    ends = ends.clip(*real_range(getattr(node.op, "activation", "none")))
    return float(ends.min()), float(ends.max())


def _own_range(tensor: Tensor) -> Range:
    if tensor.data is None or not tensor.data.size:
        return held_range(tensor)
    ends = np.array([tensor.data.min(), tensor.data.max()], float)
    low, high = (ends - tensor.zero_point) * tensor.scale if is_quantized(tensor) else ends
    return float(low), float(high)
