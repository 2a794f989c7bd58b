"""The way back to TensorFlow Lite for padding that it has no name for."""

from dataclasses import replace

from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ops import MaxPool2D, Pad
from microkiln.compiler.ops.convolution import Convolution
from microkiln.compiler.ops.quantized import is_quantized
from microkiln.compiler.ops.reductions import ends
from microkiln.compiler.passes.substitution import derived


def with_named_padding(node: Node) -> list[Node]:
    """Padding that is neither SAME nor VALID becomes a PAD again."""
    op = node.op
    if not isinstance(op, Convolution | MaxPool2D) or not any(op.padding):
        return [node]
    data, window, (top, bottom, left, right) = node.inputs[0], op.window(node.inputs), op.padding
    if op.padding == (*window.rows.same_padding(), *window.columns.same_padding()):
        return [node]
    zero = data.zero_point if is_quantized(data) else 0
    pad = Pad((0, top, left, 0), (0, bottom, right, 0), ends(data.type.dtype)[0] if isinstance(op, MaxPool2D) else zero)
    padded = derived(data, pad.output_shapes([data])[0], "padded")
    inner = replace(node, op=replace(op, padding=(0, 0, 0, 0)), inputs=(padded, *node.inputs[1:]))
    return [Node(pad, (data,), (padded,), node.span), inner]
