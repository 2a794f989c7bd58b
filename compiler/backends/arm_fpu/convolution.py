"""Float convolutions and dense layers, with the im2col and the row loops of the integer ones."""

from microkiln.compiler.backends.arm_fpu import matrices
from microkiln.compiler.backends.arm_fpu.gemm import GemmShape, by_constants
from microkiln.compiler.backends.shared.arm import rows
from microkiln.compiler.backends.shared.arm.im2col import ColumnBuffer, too_wide_for_im2col
from microkiln.compiler.backends.shared.arm.rows import Spacing
from microkiln.compiler.backends.shared.windows import is_contiguous, joins_rows
from microkiln.compiler.backends.shared.words import WORD
from microkiln.compiler.interface.cost import budget_for
from microkiln.compiler.interface.kernel import Kernel
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.ops.convolution import FullyConnected, Weighted


def check(node: Node) -> bool | str:
    assert isinstance(node.op, Weighted)
    _, weights, bias = node.inputs
    if not (bias.is_constant and (weights.is_constant or isinstance(node.op, FullyConnected))):
        return "its weights and bias are not constant"
    if node.op.window(node.inputs).depth != weights.shape[-1]:
        return "it has groups"  # zero weights would spread one group's infinity to the others
    return too_wide_for_im2col(node) or True


def lower(region: Region) -> Kernel:
    node, op = region.root, region.root.op
    assert isinstance(op, Weighted)
    if not node.inputs[1].is_constant:
        return matrices.lower(region)
    window, filters, biases = op.window(node.inputs), op.filters(node.inputs[1]), node.inputs[2].values.ravel()
    weights, width, pixel_bytes = filters.reshape(len(filters), -1), window.columns.outputs, WORD * len(filters)

    def gemm_for(spacing: int, together: int, slots: Array | slice) -> rows.Gemm:
        shape = GemmShape(weights.shape[1], len(filters), Spacing(spacing, pixel_bytes), width, together)
        return by_constants(shape, weights[:, slots], biases, op.activation, budget_for(region.optimize))

    if is_contiguous(window):
        together = width * (window.output_rows if joins_rows(window) else 1)
        spacing = WORD * window.columns.stride * window.depth
        return rows.direct(window, "float32", pixel_bytes, gemm_for(spacing, together, slice(None)))
    buffer = ColumnBuffer.variants(window, "float32")[0 if width > 1 else -1]
    gemm = gemm_for(buffer.pitch_bytes, width * (1 if buffer.shared else window.output_rows), buffer.slots())
    batch = buffer.batch(gemm.pixels, WORD * budget_for(region.optimize).dsp_im2col_bytes)
    return rows.through_im2col(buffer, 0, batch, pixel_bytes, gemm)
