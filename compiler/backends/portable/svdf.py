"""SVDF."""

from dataclasses import dataclass

import numpy as np

from microkiln.compiler.backends.portable.products import (
    LANES,
    Multiply,
    Product,
    accumulator_bound,
    multiply,
    row_totals,
    scale_up_to,
)
from microkiln.compiler.backends.portable.whole import TypedPointers, Whole
from microkiln.compiler.interface.kernel import Function, Kernel
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ops.fixed_point import Multipliers
from microkiln.compiler.ops.quantized import OutputStage, real_range
from microkiln.compiler.ops.svdf import Svdf

_NAMES = "data old_memory -> result new_memory"


@dataclass(frozen=True)
class _Svdf(Whole):
    op: Svdf
    batches: int
    depth: int
    filters: int
    length: int
    product: Product


@dataclass(frozen=True)
class _FloatSvdf(_Svdf):
    path = "kernels/c/recurrent/svdf.c.j2"
    bounds: tuple[float, float]


@dataclass(frozen=True)
class _IntegerSvdf(_Svdf):
    path = "kernels/c/recurrent/svdf_integer.c.j2"
    multipliers: Multipliers
    stage: OutputStage
    scale: Function


def lower(region: Region, multiply: Multiply = multiply) -> Kernel:
    node, op = region.root, region.root.op
    assert isinstance(op, Svdf)
    data, memory, features, times, bias = node.inputs
    (batches, depth), (filters, length) = data.shape, times.shape
    rows = np.pad(features.values, ((0, -filters % LANES), (0, 0))).reshape(-1, LANES, depth)
    product = multiply(rows, data.type.dtype)
    walk = op, batches, depth, filters, length, product
    constants = {"feature_weights": product.weights, "time_weights": times.values, "starts": bias.values}
    if data.type.dtype == "float32":
        operands = TypedPointers.named(node, _NAMES, constants)
        return _FloatSvdf(operands, *walk, real_range(op.activation)).kernel("svdf", region)
    unit_totals = times.values.reshape(bias.type.size, -1).sum(1, np.int32)
    constants["starts"] = bias.values.ravel() - memory.zero_point * unit_totals
    constants["feature_starts"] = -data.zero_point * row_totals(features)
    operands = TypedPointers.named(node, _NAMES, constants)
    scaling = scale_up_to(accumulator_bound(features) + op.rank * accumulator_bound(times, bias))
    template = _IntegerSvdf(operands, *walk, op.feature_multipliers(node), op.output_stage(node), scaling)
    return template.kernel("svdf", region)
