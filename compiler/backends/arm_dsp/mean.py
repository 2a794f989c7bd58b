"""MEAN and SUM over neighbouring axes before the channels, on four channels per word."""

from dataclasses import dataclass

from microkiln.compiler.backends.portable.maths import scale_of
from microkiln.compiler.backends.shared.checks import scattered_axes, too_few_channels
from microkiln.compiler.backends.shared.loops import channels_after, even_share
from microkiln.compiler.backends.shared.words import WORD
from microkiln.compiler.interface.kernel import Function, Kernel, RowWalk
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ops.quantized import OutputStage
from microkiln.compiler.ops.reductions import Sum
from microkiln.templates import Template

_MAX_WORDS = 3  # as many as there are registers for
_CHANNEL_BYTES = 6  # the stack that a channel's 16-bit and 32-bit accumulators take


@dataclass(frozen=True)
class _Total(Template):
    path = "kernels/arm_dsp/mean.S.j2"
    depth: int
    words: int


@dataclass(frozen=True)
class _Mean(Template):
    path = "kernels/arm_dsp/mean.c.j2"
    batches: int
    count: int
    depth: int
    lanes: int
    zero_point: int
    stage: OutputStage
    total: Function
    scale: Function


def check(node: Node) -> bool | str:
    return scattered_axes(node) or too_few_channels(channels_after(node), WORD) or True


def lower(region: Region) -> Kernel:
    node = region.root
    assert isinstance(node.op, Sum)
    (data,), depth = node.inputs, channels_after(node)
    words = min(depth // WORD, even_share(depth, _MAX_WORDS, WORD))
    total, stage = Function.of("total", _Total(depth, words)), node.op.output_stage(node)
    shape = node.output.type.size // depth, node.op.count(data), depth
    template = _Mean(*shape, WORD * words, data.zero_point, stage, total, scale_of(stage))
    entry = Function.of(node.op.name.lower(), template)
    return Kernel(entry, (RowWalk.whole(data),), 1, stack_bytes=_CHANNEL_BYTES * WORD * words)
