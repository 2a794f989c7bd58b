"""ADD, SUB and MUL of 8-bit values, with broadcasting."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from microkiln.compiler.backends.arm_dsp.requantize import MAX_SHIFT, rounding_addend
from microkiln.compiler.backends.shared.broadcasts import Operand, row_loops
from microkiln.compiler.backends.shared.checks import broadcasting
from microkiln.compiler.backends.shared.loops import Loop
from microkiln.compiler.backends.shared.words import WORD
from microkiln.compiler.interface.cost import budget_for
from microkiln.compiler.interface.kernel import Function, Kernel, natural_rows
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.ops.binary import Additive, Arithmetic, fraction_bits
from microkiln.compiler.ops.fixed_point import INT32_MAX
from microkiln.compiler.ops.quantized import OutputStage
from microkiln.templates import Template


@dataclass(frozen=True)
class _Formula:
    """How the assembly combines two values: by a linear formula, through a table for one of them, or as a product."""

    kind: Literal["line", "table", "product"]
    constants: tuple[int, ...]  # the assembly keeps these in registers
    shift: int
    nudges: bool = False  # whether a negative tie has to be helped away from zero
    order: tuple[int, int] = (0, 1)
    coarse_sign: int = 1
    tables: dict[str, Array] = field(default_factory=dict)


@dataclass(frozen=True)
class _Combine(Template):
    path = "kernels/arm_dsp/arithmetic.S.j2"
    formula: _Formula
    outer: Loop
    inner: Loop
    body: int
    stage: OutputStage


@dataclass(frozen=True)
class _Rows(Template):
    path = "kernels/arm_dsp/arithmetic.c.j2"
    name: str
    row_bytes: int
    operands: tuple[Operand, ...]
    has_table: bool
    combine: Function


def check(node: Node) -> bool | str:
    assert isinstance(node.op, Arithmetic)
    if len(row_loops(node.inputs, node.output)) > 2:
        return broadcasting(node)
    shift = int(node.op.output_stage(node).multipliers.right_shifts[0])
    return 1 <= shift <= MAX_SHIFT or f"its scales need a shift of {shift}, outside 1 to {MAX_SHIFT}"


def lower(region: Region) -> Kernel:
    node = region.root
    assert isinstance(node.op, Arithmetic)
    output, rows, stage = node.output, natural_rows(node.output), node.op.output_stage(node)
    formula = (_line(node, stage) or _table(node, stage)) if isinstance(node.op, Additive) else _product(node, stage)
    loops = row_loops((node.inputs[n] for n in formula.order), output)
    outer, inner = (Loop(1, (0, 0)), Loop(1, (0, 0)), *loops)[-2:]
    body = WORD if budget_for(region.optimize).compact_code else 12 if formula.tables else 16
    combine = Function.of("combine", _Combine(formula, outer, inner, body, stage))
    operands = tuple(Operand.of(n, node.inputs[n], output) for n in formula.order)
    walks = tuple(operand.walk(region) for operand in operands)
    template = _Rows(node.op.name, output.type.size // rows, operands, bool(formula.tables), combine)
    return Kernel(Function.of(node.op.name.lower(), template), walks, rows, formula.tables, in_place=True)


def _scaling(stage: OutputStage) -> tuple[tuple[int, int], int]:
    """SMMLAR's factor and addend, and the shift after it."""
    multipliers = stage.multipliers
    return (int(multipliers.mantissas[0]), int(rounding_addend(stage)[0])), int(multipliers.right_shifts[0])


def _product(node: Node, stage: OutputStage) -> _Formula:
    (scaling, shift), zero_points = _scaling(stage), [tensor.zero_point for tensor in node.inputs]
    nudges = stage.low < stage.zero_point and max(zero_points) > np.iinfo(stage.dtype).min and not stage.is_nearest
    offsets = (-zero_point % 2**16 * 0x10001 for zero_point in zero_points)  # in both halves of a word
    return _Formula("product", (*scaling, *offsets), shift, nudges)


def _line(node: Node, stage: OutputStage) -> _Formula | None:
    """Each operand times a factor, plus an offset, if that gives the reference's output for all 65,536 pairs."""
    assert isinstance(node.op, Additive)
    ratios = np.array([node.inputs[0].scale, node.op.sign * node.inputs[1].scale]) / node.output.scale
    signed = np.arange(-128, 128)
    stored = signed + 128 + np.iinfo(stage.dtype).min
    wanted = node.op.combine(node, [stored[:, None], stored]).astype(np.int64)
    # SMLAW drops the lowest byte of each product here, so a factor has eight bits beyond the shift, and 31 in all.
    finest = min(MAX_SHIFT, 23 - int(np.frexp(np.abs(ratios).max())[1]))
    for shift in range(finest, max(0, finest - 3), -1):
        factors = np.round(np.ldexp(ratios, shift + 8)).astype(np.int64)
        totals = (factors[0] * signed >> 8)[:, None] + (factors[1] * signed >> 8)
        slack = (wanted << shift) - totals
        low = slack.max(where=wanted > stage.low, initial=-INT32_MAX)
        high = slack.min(where=wanted < stage.high, initial=INT32_MAX) + (1 << shift) - 1
        offset = int(np.clip(0, low, high))
        if low <= high and max(np.abs(factors).max(), np.abs(totals + offset).max()) <= INT32_MAX:
            return _Formula("line", (*factors.tolist(), offset, 0xFF00FF00), shift)
    return None


def _table(node: Node, stage: OutputStage) -> _Formula:
    """The operand with the coarser scale is only shifted, and a table scales the other.

    The layout "dsp-terms" is an int32 for each byte of the finer operand, taken as unsigned: twice its value in the
    common scale, as SMMLAR needs, with the other operand's zero point folded in.
    """
    assert isinstance(node.op, Additive)
    coarse, fine = (0, 1) if node.inputs[0].scale >= node.inputs[1].scale else (1, 0)
    signs, (scaling, shift) = (1, node.op.sign), _scaling(stage)
    terms = signs[fine] * node.op.terms(node, fine, np.arange(256).astype(stage.dtype))
    table = 2 * terms - signs[coarse] * (node.inputs[coarse].zero_point << fraction_bits(node.output))
    nudges = stage.low < stage.zero_point
    return _Formula("table", scaling, shift, nudges, (coarse, fine), signs[coarse], {"terms": table.astype(np.int32)})
