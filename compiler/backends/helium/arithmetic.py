"""ADD, SUB and MUL, on four values at a time: by a linear formula where one is exact, or by the reference's steps."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from microkiln.compiler.backends.shared.checks import irregular_operand
from microkiln.compiler.interface.kernel import Function, Kernel, RowWalk, natural_rows
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ops.binary import Additive, Arithmetic, fraction_bits
from microkiln.compiler.ops.fixed_point import INT32_MAX, Multipliers
from microkiln.compiler.ops.quantized import OutputStage
from microkiln.templates import Template

_SHORTEST_REPEAT = 4
_PLANE_SHIFTS = range(17, 25)  # what two narrowing shifts can add up to


@dataclass(frozen=True)
class _Operand:
    """It enters as (value - zero point) * gain. One that `repeats` is read again for each run of values."""

    zero_point: int
    gain: int
    repeats: bool
    is_scalar: bool


@dataclass(frozen=True)
class _Plane:
    """The linear formula (slopes · stored values + offset) / 2^shift, rounded and saturated."""

    slopes: tuple[int, int]
    offset: int
    shift: int


@dataclass(frozen=True)
class _Combine(Template):
    path = "kernels/helium/arithmetic.S.j2"
    instruction: str
    length: int
    runs: int
    element_bytes: int
    operands: tuple[_Operand, ...]
    finer: Multipliers | None  # scales the operand of an ADD or SUB that has the finer scale
    stage: OutputStage
    plane: _Plane | None


@dataclass(frozen=True)
class _Arithmetic(Template):
    path = "kernels/helium/arithmetic.c.j2"
    name: str
    row_bytes: int
    operands: tuple[_Operand, ...]
    combine: Function


def check(node: Node) -> bool | str:
    return irregular_operand(node, _SHORTEST_REPEAT) or True


def lower(region: Region) -> Kernel:
    node = region.root
    op, size, rows = node.op, node.output.type.size, natural_rows(node.output)
    assert isinstance(op, Arithmetic)
    order, gains, instruction, finer = (0, 1), (1, 1), "vmul", None
    if isinstance(op, Additive):
        # The common scale is twice the coarser operand's, so that one needs only a shift.
        order, one = (0, 1) if node.inputs[0].scale >= node.inputs[1].scale else (1, 0), 1 << fraction_bits(node.output)
        signs = [(1, op.sign)[index] for index in order]
        gains, instruction = (signs[0] * one // 2, one), "vadd" if signs[1] > 0 else "vsub"
        finer = op.operand_multipliers(node, order[1])
    tensors = [node.inputs[index] for index in order]
    operands = tuple(
        _Operand(tensor.zero_point, gain, tensor.type.size < size, tensor.type.size == 1)
        for tensor, gain in zip(tensors, gains, strict=True)
    )
    length = min([size // rows, *(tensor.type.size for tensor in tensors if tensor.type.size > 1)])
    element_bytes, stage = node.output.type.nbytes // size, op.output_stage(node)
    may_be_plane = finer and element_bytes == 1 and not any(operand.is_scalar for operand in operands)
    plane = _plane(node, order) if may_be_plane else None
    combine = _Combine(instruction, length, size // rows // length, element_bytes, operands, finer, stage, plane)
    template = _Arithmetic(op.name, node.output.type.nbytes // rows, operands, Function.of("combine", combine))
    walks = tuple(
        RowWalk.in_step(tensor, 1 if operand.repeats else rows, region.inputs.index(tensor))
        for tensor, operand in zip(tensors, operands, strict=True)
    )
    return Kernel(Function.of(op.name.lower(), template), walks, rows, in_place=True)


def _plane(node: Node, order: tuple[int, int]) -> _Plane | None:
    """A plane near the ideal one that gives the reference's answer for all 65,536 pairs of values, if any does."""
    assert isinstance(node.op, Additive)
    grid, stage = np.mgrid[-128:128, -128:128].reshape(2, -1), node.op.output_stage(node)
    wanted = node.op.combine(node, [grid[order[0]], grid[order[1]]]).astype(np.int64)
    ideal = np.array([node.inputs[n].scale * (1, node.op.sign)[n] / node.output.scale for n in order])
    middle = stage.zero_point + 0.5 - ideal @ [node.inputs[n].zero_point for n in order]
    shift = min(int(np.log2(INT32_MAX / (128 * abs(ideal).sum() + abs(middle) + 1))), _PLANE_SHIFTS[-1])
    above, below = wanted > stage.low, wanted < stage.high
    if shift not in _PLANE_SHIFTS or not (above.any() and below.any()):
        return None
    for first, second in product(*(round(slope * 2**shift) + np.array([0, -1, 1]) for slope in ideal)):
        heights = first * grid[0] + second * grid[1]
        gaps = (wanted << shift) - heights
        offset = gaps[above].max() - (1 << shift - 1)
        if offset < gaps[below].min() + (1 << shift - 1) and abs(heights + offset).max() <= INT32_MAX:
            return _Plane((int(first), int(second)), int(offset), shift)
    return None
