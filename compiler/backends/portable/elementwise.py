"""The operators that broadcast, and the functions of one plain value: loops around a formula."""

from dataclasses import dataclass

from microkiln.compiler.backends.portable import maths
from microkiln.compiler.backends.portable.maths import scale
from microkiln.compiler.backends.shared.broadcasts import Operand, row_loops
from microkiln.compiler.backends.shared.loops import LANE_BYTES, Loop
from microkiln.compiler.interface.kernel import Function, Kernel, natural_rows
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ir.graph import Node, Operator
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.ops.binary import Aligned, Arithmetic, Binary, Prelu
from microkiln.compiler.ops.division import Div
from microkiln.compiler.ops.fixed_point import Multipliers
from microkiln.compiler.ops.functions import Gelu
from microkiln.compiler.ops.logic import Comparison
from microkiln.compiler.ops.quantized import OutputStage, activation_of, is_quantized, real_range, rounds_once
from microkiln.compiler.ops.reductions import ends
from microkiln.compiler.ops.sums import TERM_BITS, AddN, sum_stage
from microkiln.templates import Template


@dataclass(frozen=True)
class _Formula(Template):
    path = "kernels/c/formula.c.j2"
    op: Operator
    inputs: tuple[Tensor, ...]
    output: Tensor
    bounds: tuple[float, float]  # what its activation clamps to
    ends: tuple[float, float]  # the lowest and highest value of the output's type
    routines: maths.Routines


@dataclass(frozen=True)
class _ScaledFormula(Template):
    path = "kernels/c/scaled_formula.c.j2"
    name: str
    inputs: tuple[Tensor, ...]
    dtype: str
    scale: Function
    routines: maths.Routines
    stages: tuple[OutputStage, ...]
    bits: int = 0  # how far each operand is shifted left before its multiplier
    multipliers: tuple[Multipliers, ...] = ()


@dataclass(frozen=True)
class _Elementwise(Template):
    path = "kernels/c/elementwise.c.j2"
    name: str
    dtype: str
    length: int
    loops: tuple[Loop, ...]
    operands: tuple[Operand, ...]
    formula: Function
    refused: tuple[str, int] | None  # a comparison with the last operand, which ends the run if it holds


def lower(region: Region) -> Kernel:
    node, output = region.root, region.output
    rows, refused = natural_rows(output), _refused(node)
    # A constant that is a single number goes into the code, unless the run must test it.
    literals = not refused and not all(tensor.is_constant for tensor in node.inputs)
    operands = tuple(Operand.of(n, tensor, output, literals=literals) for n, tensor in enumerate(node.inputs))
    loops = row_loops(node.inputs, output)
    template = _Elementwise(
        node.op.name,
        output.type.dtype,
        output.type.size // rows,
        loops or (Loop(1, (0,) * len(operands)),),
        operands,
        _formula(node),
        refused,
    )
    walks = tuple(operand.walk(region) for operand in operands if operand.literal is None)
    entry, stack_bytes = Function.of(node.op.name.lower(), template), LANE_BYTES * len(operands)
    return Kernel(entry, walks, rows, stack_bytes=stack_bytes, returns_status=bool(refused), in_place=True)


def _refused(node: Node) -> tuple[str, int] | None:
    op, last = node.op, node.inputs[-1]
    if not (isinstance(op, Binary) and op.refuses) or last.type.dtype == "float32":
        return None
    zero = last.zero_point if is_quantized(last) else 0
    is_safe = last.is_constant and (last.values != zero if op.refuses == "zero" else last.values >= zero).all()
    return None if is_safe else ("==" if op.refuses == "zero" else "<", zero)


def _formula(node: Node) -> Function:
    op, output, name = node.op, node.output, node.op.name.lower()
    if node.inputs[0].type.dtype == "float16":
        return maths.routine("widen_half")
    if output.type.dtype == "float32" and name in maths.NAMES:
        return maths.routine("approximate_gelu" if op == Gelu(approximate=True) else name)
    bounds = real_range(activation_of(op))
    routines = maths.routines_in(_Formula.path)
    template = _scaled(node) or _Formula(op, node.inputs, output, bounds, ends(output.type.dtype), routines)
    return Function.of(f"{name}_formula", template)


def _scaled(node: Node) -> Template | None:
    op = node.op
    routines = maths.routines("bit_length", "high_multiply", "reciprocal") if isinstance(op, Div) else ()
    shared = op.name, node.inputs, node.output.type.dtype, scale("nearest" if rounds_once(op) else "twice"), routines
    if isinstance(op, Comparison) and op.is_scaled(node.inputs):
        return _ScaledFormula(*shared, (), op.extra_bits(node), tuple(op.operand_multipliers(node, n) for n in (0, 1)))
    match op if is_quantized(node.output) else None:
        case Aligned() as op:
            multipliers = tuple(op.operand_multipliers(node, n) for n in (0, 1))
            return _ScaledFormula(*shared, (op.output_stage(node),), op.extra_bits(node.output), multipliers)
        case Arithmetic() as op:
            return _ScaledFormula(*shared, (op.output_stage(node),))
        case Prelu() as op:
            return _ScaledFormula(*shared, op.stages(node))
        case AddN():
            return _ScaledFormula(*shared, (sum_stage(node),), TERM_BITS)
    return None
