"""Plants a fault in one layer of a model as it is compiled, whichever backend then takes that layer."""

from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from unittest import mock

import numpy as np

from microkiln.compiler import ops, pipeline
from microkiln.compiler.ir.graph import Node, Port
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.ops.convolution import Weighted
from microkiln.compiler.passes import optimize
from microkiln.compiler.passes.base import Pass, Sequential
from microkiln.compiler.reference import Reference, by_reference, value_of

_optimized = lru_cache(maxsize=1)(optimize)


def off_by_one(node):
    """One step, or a thousandth of a float."""
    if node.output.type.dtype == "float32":
        return _then(node, ops.Mul(), np.float32(1.001))
    inner = replace(node.output)
    lookup = Node(ops.Lookup((*range(-127, 128), 127)), (inner,), node.outputs, node.span)
    return [replace(node, outputs=(inner,)), lookup]


def lost_channel(node):
    return _without(node, (..., -1), node.output.shape[-1:])


def lost_last_pixel(node):
    """Or the last value of a vector."""
    shape = node.output.shape
    return _without(node, (-1,) * (len(shape) - (np.prod(shape[:-1]) > 1)), shape)


def lost_tap(node):
    """The last of a window, or the middle input of a product."""
    if not (isinstance(node.op, Weighted) and node.inputs[1].is_constant):
        return None
    data, weights, bias = node.inputs
    filters = node.op.arranged(values := weights.values.copy())
    tap = (slice(None), -1, -1) if filters[0, :, :, 0].size > 1 else (..., filters.shape[-1] // 2)
    filters[tap] = weights.zero_point if weights.type.quantization else 0
    return [replace(node, inputs=(data, replace(weights, data=values), bias))]


FAULTS = (off_by_one, lost_channel, lost_tap, lost_last_pixel)


def _without(node, lost, shape):
    dtype = node.output.type.dtype
    kept, gone = (1, 0) if dtype == "float32" else (np.iinfo(dtype).max, np.iinfo(dtype).min)
    mask = np.full(shape, kept, dtype)
    mask[lost] = gone
    return _then(node, ops.Mul() if dtype == "float32" else ops.Minimum(), mask)


def _then(node, op, operand):
    inner, constant = replace(node.output), Tensor.constant("fault", np.asarray(operand), node.output.type.quantization)
    return [replace(node, outputs=(inner,)), Node(op, (inner, constant), node.outputs, node.span)]


def masked(graph):
    """Its output no longer depends on its layers, as that of a saturated classifier does not."""
    (port,) = graph.outputs
    result, lowest = replace(port.tensor, name="masked"), -128 if port.tensor.type.dtype == "int8" else -1000
    floor = Tensor.constant("floor", np.full(result.shape, lowest, result.type.dtype), result.type.quantization)
    node = Node(ops.Minimum(), (port.tensor, floor), (result,))
    return replace(graph, nodes=(*graph.nodes, node), outputs=(Port("y", result),))


def sites(graph):
    """The positions, in the optimised graph, of the layers that can be given a fault."""
    nodes = enumerate(_optimized(graph).nodes)
    return [
        position
        for position, node in nodes
        if len(node.outputs) == 1 and not node.op.is_view and node.output.type.dtype in ("int8", "float32")
    ]


def applies(graph, position, fault):
    return fault(_optimized(graph).nodes[position]) is not None


def changes_values(graph, position, fault, samples):
    """Whether the layer gives other values for any of those samples."""
    node, reference = _optimized(graph).nodes[position], Reference(_optimized(graph))
    nodes = fault(node)
    for values in map(reference.trace, samples):
        right = values[node.output]
        for each in nodes:
            (values[each.output],) = by_reference(each, [value_of(tensor, values) for tensor in each.inputs])
        if not np.array_equal(values[node.output], right):
            return True
    return False


@contextmanager
def planted(position, fault):
    def plant(graph):
        nodes = list(graph.nodes)
        if position < len(nodes):  # an operator that is tried alone has no such layer
            nodes[position : position + 1] = fault(nodes[position]) or [nodes[position]]
        return replace(graph, nodes=tuple(nodes))

    with mock.patch.object(pipeline, "optimize", Sequential([optimize, Pass("plant", plant, 0)])):
        yield
