"""Convolutions and dense layers. Windows whose bytes lie together are multiplied in place, and others gathered."""

from dataclasses import dataclass, replace

from microkiln.compiler.backends.helium.gemm import multiply_columns
from microkiln.compiler.backends.helium.gemm_floats import multiply_floats
from microkiln.compiler.backends.helium.gemm_int16 import multiply_int16
from microkiln.compiler.backends.helium.im2col import Im2col
from microkiln.compiler.backends.helium.requantize import unfitted_fractions
from microkiln.compiler.backends.shared.accumulators import Sums, ungrouped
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

_MAX_GROUPS = 8  # up to which multiplying by zeros beats the scalar kernels


@dataclass(frozen=True)
class _Pointwise(Template):
    path = "kernels/helium/pointwise.c.j2"
    title: str
    window: Window  # with its depth in bytes
    output_bytes: int  # of a pixel
    joins_rows: bool
    multiply: Function


@dataclass(frozen=True)
class _Gathering(Template):
    path = "kernels/helium/convolution.c.j2"
    title: str
    window: Window  # with its depth in bytes
    output_bytes: int  # of a pixel
    batch: int
    gather: Im2col
    multiply: Function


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
        multiply, stream = _multiply(region, columns.taps * window.depth, columns.stride * window.depth)
        entry = Function.of("pointwise", _Pointwise(title, window, pixel_bytes, joins_rows(window), multiply))
        at_once = at_once if joins_rows(window) else 1
    else:
        gather = Im2col.of(window, zero_point)
        multiply, stream = _multiply(region, gather.depth, gather.pitch)
        fitting = budget_for(region.optimize).helium_im2col_bytes // gather.pitch
        batch = min(max(at_once, fitting - fitting % at_once), window.output_rows * columns.outputs)
        entry = Function.of("convolution", _Gathering(title, window, pixel_bytes, batch, gather, multiply))
        scratch_bytes = batch * gather.pitch
    kernel = windowed_kernel(entry, window, stream, padding_row(window, zero_point), scratch_bytes=scratch_bytes)
    return replace(kernel, pixels=at_once)


def _multiply(region: Region, depth: int, pitch: int) -> tuple[Function, Array]:
    """For columns of `depth` bytes that lie `pitch` apart."""
    node = region.root
    assert isinstance(node.op, Weighted)
    window, dtype = node.op.window(node.inputs), node.output.type.dtype
    if dtype != "int8":
        filters = ungrouped(node.op.filters(node.inputs[1]), window.depth)
        return (multiply_int16 if dtype == "int16" else multiply_floats)(node, filters.reshape(len(filters), -1), pitch)
    sums, width = Sums.of(node), window.columns.outputs
    group_sizes = (2,) * (window.output_rows * width > 1) + (1,) * (width % 2)
    sums = replace(sums, filters=ungrouped(sums.filters, window.depth))
    return multiply_columns(sums, depth, pitch, group_sizes, budget_for(region.optimize))
