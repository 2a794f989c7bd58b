"""Products of two int8 tensors: BATCH_MATMUL, and dense layers whose weights are computed.

Four columns of the second are widened into scratch, and then serve every row of the first.
"""

import math
from dataclasses import dataclass

import numpy as np

from microkiln.compiler.backends.arm_dsp import requantize
from microkiln.compiler.backends.arm_dsp.requantize import DspEpilogue
from microkiln.compiler.backends.shared.arm.matrices import Matrices, check_layout
from microkiln.compiler.backends.shared.arm.reach import MAX_OFFSET
from microkiln.compiler.backends.shared.loops import largest_divisor
from microkiln.compiler.backends.shared.words import WORD
from microkiln.compiler.interface.cost import budget_for
from microkiln.compiler.interface.kernel import Function, Kernel, RowWalk
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ops.convolution import FullyConnected
from microkiln.compiler.ops.matmul import BatchMatmul
from microkiln.templates import Template

_LANES = 4
_UNROLLED_WORDS = 8  # as many words of inputs as keep the loop near 1 KiB
_MAX_SIZE = MAX_OFFSET // 2  # keeps the next row within an offset's reach


@dataclass(frozen=True)
class _Gemm(Template):
    path = "kernels/arm_dsp/matrices.S.j2"
    shape: Matrices
    body: int
    epilogue: DspEpilogue
    parameters: tuple[int, ...]


@dataclass(frozen=True)
class _Matrices(Template):
    path = "kernels/arm_dsp/matrices.c.j2"
    shape: Matrices
    zero_points: tuple[int, int]
    gemm: Function


def check(node: Node) -> bool | str:
    shape = Matrices.of(node)
    if any(tensor.type.dtype != "int8" or len(tensor.quantization.scales) > 1 for tensor in node.inputs[:2]):
        return "its inputs are not int8 with one scale each"
    if min(shape.rows, shape.depth, shape.columns) < _LANES or max(shape.depth, shape.columns) > _MAX_SIZE:
        return f"a side of its matrices is outside {_LANES} to {_MAX_SIZE}"
    return check_layout(node)


def lower(region: Region) -> Kernel:
    node = region.root
    assert isinstance(node.op, BatchMatmul | FullyConnected)
    (first, second), shape, stage = node.inputs[:2], Matrices.of(node), node.op.output_stage(node)
    biases = node.inputs[2].values.ravel() if isinstance(node.op, FullyConnected) else np.zeros(shape.columns, np.int32)
    requantization = requantize.up_to(stage, int(np.abs(biases.astype(np.int64)).max()) + shape.depth * 255**2)
    body = largest_divisor(shape.depth // WORD, budget_for(region.optimize).unrolled(_UNROLLED_WORDS))
    parameters = tuple(requantization.parameters[0].tolist())
    gemm = Function.of("multiply", _Gemm(shape, body, requantization.epilogue, parameters))
    entry = Function.of("matrices", _Matrices(shape, (first.zero_point, second.zero_point), gemm))
    walks = tuple(RowWalk.whole(tensor, region.inputs.index(tensor)) for tensor in (first, second))
    scratch_bytes = _LANES * WORD * (1 + 2 * math.ceil(shape.depth / WORD))  # each column's start and 16-bit values
    return Kernel(entry, walks, 1, {"biases": biases}, scratch_bytes)
