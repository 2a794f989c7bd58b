"""Each layer of a quantised ONNX model against unoptimised onnxruntime, on the runtime's own inputs."""

from dataclasses import dataclass, replace

import numpy as np

from microkiln.compiler.frontends import load
from tests.support.onnx_models import onnx, runtime_outputs

_TIE = 2e-4  # of a step: how far float32 may move a true tie


@dataclass
class Tally:
    operator: str
    values: int = 0
    differing: int = 0  # apart from ties
    ties: int = 0  # that went the other way
    worst: int = 0


def layer_tallies(model, samples):
    """By the name of each quantised value that the graph computes."""
    graph, exposed, tallies = load(model.SerializeToString()), onnx.ModelProto(), {}
    exposed.CopyFrom(model)
    quantizing = [node for node in model.graph.node if node.op_type.startswith(("QuantizeLinear", "QLinear", "QGemm"))]
    reals = {node.output[0]: node.input[0] for node in quantizing if node.op_type == "QuantizeLinear"}
    names = list(dict.fromkeys([*(node.output[0] for node in quantizing), *reals.values()]))
    del exposed.graph.output[:]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    for sample in samples:
        theirs = dict(zip(names, runtime_outputs(exposed, sample), strict=True))
        values = {port.tensor: given for port, given in zip(graph.inputs, sample, strict=True)}
        for node in graph.nodes:
            results = node.op.evaluate(
                node, [each.values if each.is_constant else values[each] for each in node.inputs]
            )
            values.update(zip(node.outputs, results, strict=True))
            output, ours, origin = node.outputs[0], results[0], node.outputs[0].origin
            if not origin or origin.name not in theirs or ours.dtype.kind == "f":
                continue
            wanted = origin.held_as(output.type, theirs[origin.name]).astype(np.int64)
            is_tie = np.zeros(ours.shape, bool)
            if origin.name in reals and _often_ties(node):
                steps = replace(origin, offset=0).held_as(output.type, theirs[reals[origin.name]]).astype(float)
                steps /= output.scale
                is_tie = np.abs(steps % 1 - 0.5) < _TIE
            tally, errors = tallies.setdefault(origin.name, Tally(node.op.name)), np.abs(wanted - ours)
            if not node.op.is_view:
                tally.values += errors.size
                tally.differing += np.count_nonzero(errors * ~is_tie)
                tally.ties += np.count_nonzero(errors * is_tie)
                tally.worst = max(tally.worst, int(errors.max()))
            values[output] = wanted.astype(ours.dtype)
    return {name: tally for name, tally in tallies.items() if tally.values}


def _often_ties(node):
    """Only an average in the scale of its input does. Elsewhere a near tie is no excuse."""
    return node.op.name in ("AVERAGE_POOL_2D", "MEAN", "RESIZE_BILINEAR") and node.inputs[0].scale == node.output.scale
