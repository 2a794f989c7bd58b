"""Functions of one value: a table for an 8-bit input, and arithmetic for the rest."""

import math
from dataclasses import dataclass

import numpy as np

from microkiln.compiler.backends.portable import elementwise
from microkiln.compiler.backends.portable.maths import routine, scale
from microkiln.compiler.interface.kernel import Function, Kernel, RowWalk, natural_rows
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.ops.curves import Sigmoid, logistic_samples
from microkiln.compiler.ops.fixed_point import Multipliers
from microkiln.compiler.ops.functions import ROOT_BITS, RealFunction, Root, Rsqrt
from microkiln.compiler.ops.pointwise import Dequantize, LeakyRelu, Pointwise, Quantize, Rescaling, is_per_channel
from microkiln.compiler.ops.quantized import OutputStage, is_quantized
from microkiln.compiler.ops.splines import HEIGHT_BITS
from microkiln.templates import Template, no_formula


@dataclass(frozen=True)
class _EachValue(Template):
    length: int
    data: Tensor
    output: Tensor


@dataclass(frozen=True)
class _Lookup(_EachValue):
    path = "kernels/c/lookup.c.j2"
    lowest: int | None = None


@dataclass(frozen=True)
class _Dequantize(_EachValue):
    path = "kernels/c/dequantize.c.j2"
    run: int  # how many neighbouring values share a scale, where there are several scales


@dataclass(frozen=True)
class _Quantize(_EachValue):
    path = "kernels/c/quantize.c.j2"
    low: int
    high: int
    bits_of: Function | None  # given where ties go to the even number


@dataclass(frozen=True)
class _Rescale(_EachValue):
    path = "kernels/c/rescale.c.j2"
    op: Rescaling
    stage: OutputStage
    leak: Multipliers | None
    scale: Function


@dataclass(frozen=True)
class _Root(_EachValue):
    path = "kernels/c/root16.c.j2"
    stage: OutputStage | None  # for the inverse root
    root: Function
    scale: Function
    lowest: int = 0
    bits: int = ROOT_BITS


@dataclass(frozen=True)
class _Sampled(_EachValue):
    path = "kernels/c/sampled.c.j2"
    interpolate: Function


@dataclass(frozen=True)
class _Sigmoid(_EachValue):
    path = "kernels/c/sigmoid16.c.j2"
    op: Sigmoid
    multiplier: int
    shift: int


@dataclass(frozen=True)
class _Spline(_EachValue):
    path = "kernels/c/spline.c.j2"
    bits: int
    short_products: tuple[bool, ...]  # for each step of Horner's rule, whether 32 bits hold its product
    height_bits: int = HEIGHT_BITS


def lower(region: Region) -> Kernel:
    node, op, output = region.root, region.root.op, region.output
    assert isinstance(op, Pointwise)
    (data,), rows = node.inputs, natural_rows(output)
    each = data.type.size // rows, data, output
    template: Template
    constants: dict[str, Array] = {}
    if isinstance(op, Quantize) and data.type.dtype == "float32":
        limits = np.iinfo(output.type.dtype)
        template = _Quantize(*each, limits.min, limits.max, routine("bits_of") if op.rounds_once else None)
    elif not (is_quantized(data) or isinstance(op, Quantize)):
        return elementwise.lower(region)
    elif is_per_channel(data):
        given = data.quantization
        constants = {"scales": np.array(given.scales, np.float32), "zero_points": np.array(given.zero_points, np.int32)}
        template = _Dequantize(*each, math.prod(data.shape[(given.axis or 0) + 1 :]))
    elif isinstance(op, Dequantize):
        template = _Dequantize(*each, 0)
    elif data.type.element_bytes == 1:
        return lookup(region, data, op.table(node), op.lowest_input(node))
    elif isinstance(op, Sigmoid) and op.rounds_once:
        spline = op.spline(data, output)
        constants["cubics"], reach = spline.coefficients.astype(np.int32), np.abs(spline.coefficients).cumsum(1).max(0)
        template = _Spline(*each, spline.bits, tuple((reach[:-1] + 4 << spline.bits < 2**31).tolist()))
    elif isinstance(op, Sigmoid):
        constants["samples"] = logistic_samples().astype(np.uint16)
        template = _Sigmoid(*each, op, *op.int16_scaling(data))
    elif isinstance(op, Root):
        stage, helper = (op.output_stage(node), "inverse_root") if isinstance(op, Rsqrt) else (None, "sqrt")
        template = _Root(*each, stage, routine(helper), scale())
    elif isinstance(op, RealFunction):
        template, constants["samples"] = _Sampled(*each, routine("interpolate")), op.samples(node).astype(np.int16)
    elif isinstance(op, Rescaling):
        leak = op.leak_stage(node).multipliers if isinstance(op, LeakyRelu) else None
        template = _Rescale(*each, op, op.output_stage(node), leak, scale(op.rounding_of()))
    else:
        no_formula(__name__, op.name, data.type.dtype)
    entry, walks = Function.of(op.name.lower(), template), (RowWalk.in_step(data, rows),)
    return Kernel(entry, walks, rows, constants, returns_status=isinstance(op, Root), in_place=True)


def lookup(region: Region, data: Tensor, table: Array, lowest: int | None = None) -> Kernel:
    """`table` has the region's output for each value of its 8-bit input `data`. One below `lowest` ends the run."""
    rows = natural_rows(region.output)
    entry = Function.of("lookup", _Lookup(data.type.size // rows, data, region.output, lowest))
    walk = RowWalk.in_step(data, rows, region.inputs.index(data))
    return Kernel(entry, (walk,), rows, {"table": table}, returns_status=lowest is not None, in_place=True)
