"""Convolutions and dense layers as a GEMM: on the input itself where windows are contiguous, or else after im2col."""

from dataclasses import dataclass, replace

from microkiln.compiler.backends.helium.gemm import int8_gemm
from microkiln.compiler.backends.helium.gemm_floats import float_gemm
from microkiln.compiler.backends.helium.gemm_int16 import int16_gemm
from microkiln.compiler.backends.helium.im2col import Im2col
from microkiln.compiler.backends.helium.requantize import unfitted_fractions
from microkiln.compiler.backends.shared.accumulators import Accumulators, ungrouped
from microkiln.compiler.backends.shared.checks import quantized, too_many_groups
from microkiln.compiler.backends.shared.windows import in_bytes, is_contiguous, joins_rows, padding_row, windowed_kernel
from microkiln.compiler.interface.cost import budget_for
from microkiln.compiler.interface.kernel import Function, Kernel
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.ops.convolution import Weighted
from microkiln.compiler.ops.window import Window
from microkiln.templates import Template

_MAX_GROUPS = 8  # with more, multiplying by zeros between the groups is slower than the fallback kernels


@dataclass(frozen=True)
class _Pointwise(Template):
    path = "kernels/helium/pointwise.c.j2"
    title: str
    window: Window  # with its depth in bytes
    output_bytes: int  # for one pixel
    joins_rows: bool
    gemm: Function


@dataclass(frozen=True)
class _Convolution(Template):
    path = "kernels/helium/convolution.c.j2"
    title: str
    window: Window  # with its depth in bytes
    output_bytes: int  # for one pixel
    batch: int
    im2col: Im2col
    gemm: Function


def types(node: Node) -> str | None:
    if node.output.type.dtype == "float32":
        is_constant = all(tensor.is_constant for tensor in node.inputs[1:])
        return None if is_constant else "its weights and bias are not constant"
    return quantized("int8", "int16")(node) or unfitted_fractions(node)


def check(node: Node) -> bool | str:
    most = 1 if node.output.type.dtype == "float32" else _MAX_GROUPS  # zero times infinity is not zero
    return too_many_groups(node, most) or True


def lower(region: Region) -> Kernel:
    node = region.root
    assert isinstance(node.op, Weighted)
    window, dtype, channels = node.op.window(node.inputs), node.output.type.dtype, node.output.shape[-1]
    title, pixel_bytes = f"{window}, to {channels} channels", channels * node.output.type.element_bytes
    zero_point, at_once = (node.inputs[0].zero_point, 2) if dtype == "int8" else (0, 1)
    window, columns, scratch_bytes = in_bytes(window, dtype), window.columns, 0
    if is_contiguous(window):
        gemm, stream = _gemm(region, columns.taps * window.depth, columns.stride * window.depth)
        entry = Function.of("pointwise", _Pointwise(title, window, pixel_bytes, joins_rows(window), gemm))
        at_once = at_once if joins_rows(window) else 1
    else:
        im2col = Im2col.of(window, zero_point)
        gemm, stream = _gemm(region, im2col.depth, im2col.pitch)
        fitting = budget_for(region.optimize).helium_im2col_bytes // im2col.pitch
        batch = min(max(at_once, fitting - fitting % at_once), window.output_rows * columns.outputs)
        entry = Function.of("convolution", _Convolution(title, window, pixel_bytes, batch, im2col, gemm))
        scratch_bytes = batch * im2col.pitch
    kernel = windowed_kernel(entry, window, stream, padding_row(window, zero_point), scratch_bytes=scratch_bytes)
    return replace(kernel, pixels=at_once)


def _gemm(region: Region, depth: int, pitch: int) -> tuple[Function, Array]:
    """The GEMM and its stream, for columns of `depth` bytes that lie `pitch` apart."""
    node = region.root
    assert isinstance(node.op, Weighted)
    window, dtype = node.op.window(node.inputs), node.output.type.dtype
    if dtype != "int8":
        filters = ungrouped(node.op.filters(node.inputs[1]), window.depth)
        return (int16_gemm if dtype == "int16" else float_gemm)(node, filters.reshape(len(filters), -1), pitch)
    acc, width = Accumulators.of(node), window.columns.outputs
    pixel_counts = (2,) * (window.output_rows * width > 1) + (1,) * (width % 2)
    acc = replace(acc, filters=ungrouped(acc.filters, window.depth))
    return int8_gemm(acc, depth, pitch, pixel_counts, budget_for(region.optimize))
