"""TFLite_Detection_PostProcess."""

import math
from dataclasses import dataclass

import numpy as np

from microkiln.compiler.backends.portable.maths import routine
from microkiln.compiler.backends.portable.whole import TypedPointers, Whole
from microkiln.compiler.backends.shared.words import WORD
from microkiln.compiler.interface.kernel import Function, Kernel
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ops.detection import DetectionPostProcess
from microkiln.templates import Template

_BOX_BYTES = 16  # four floats
_SPILL_BYTES = 128  # for the many locals of the detection, at -O0


@dataclass(frozen=True)
class _Sink(Template):
    path = "kernels/c/detection/sink.c.j2"
    index_type: str
    score_type: str


@dataclass(frozen=True)
class _Overlap(Template):
    path = "kernels/c/detection/overlap.c.j2"


@dataclass(frozen=True)
class _Detection(Whole):
    path = "kernels/c/detection/detection.c.j2"
    op: DetectionPostProcess
    index_type: str
    heap_offset: int
    ranks_offset: int
    sink: Function
    overlap: Function
    exp: Function


def lower(region: Region) -> Kernel:
    node, op = region.root, region.root.op
    assert isinstance(op, DetectionPostProcess)
    scores = node.inputs[1].type
    boxes, index = scores.shape[1], np.min_scalar_type(scores.shape[1] - 1)
    heap_offset = op.kept * _BOX_BYTES
    ranks_offset = heap_offset + math.ceil(boxes * index.itemsize / WORD) * WORD
    scratch_bytes = ranks_offset + boxes * scores.element_bytes
    operands = TypedPointers.named(
        node, "encodings scores anchors -> corners labels confidences count", {}, scratch_bytes
    )
    callees = Function.of("sink", _Sink(index.name, scores.dtype)), Function.of("overlap", _Overlap()), routine("exp")
    template = _Detection(operands, op, index.name, heap_offset, ranks_offset, *callees)
    return template.kernel("detection", region, _SPILL_BYTES)
