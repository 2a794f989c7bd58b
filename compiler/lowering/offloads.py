"""Where each operator of the model file went, and why not elsewhere."""

from collections import Counter
from collections.abc import Iterator

from microkiln.compiler.interface.layer import Layer
from microkiln.compiler.interface.region import Part
from microkiln.compiler.ir.graph import Graph, SourceOp, Span, describe_span, joint_span
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.lowering.program import Program
from microkiln.errors import Refusal, printable

_FOLDED, _REMOVED = "folded", "removed"


def describe_offloads(source: Graph, program: Program) -> str:
    """An operator that was decomposed stands under each of its parts, and counts once for each backend.

    So does an IF or a WHILE, for the backends of the layers inside it.
    """
    running = {max(node.span).index for layer in program.layers for node in layer.region.nodes if node.span}
    folded = _folded(source) - running
    types = {op.index: f" -> {node.outputs[0].type}" for node in source.nodes for op in node.span if node.outputs}
    lines: list[str] = []
    placed: dict[tuple[int, str], None] = {}

    def members(target: str, span: Span) -> None:
        for op in sorted(span):
            placed[op.index, target] = None
            lines.append(f"{target:<14} <-          {op.index}: {op.name}{types.get(op.index, '')}")

    for layer in program.layers:
        for part in layer.region.parts or [Part("no code", layer.region.span)]:
            lines.append(f"{layer.target:<14} <-     {part.pattern}, in layer {layer.index}")
            members(layer.target, frozenset(op for op in part.span if op.index not in folded))
            lines += _refusals(part, 27)
        for inner, part in _inner_parts(layer):
            placed |= dict.fromkeys((index, inner.target) for index in layer.source_ops)
            lines += [f"{inner.target:<14} <-{'':15}{part.pattern}, inside it", *_refusals(part, 37)]
    kept = {index for index, _ in placed}
    gone = {op for op in joint_span(source.nodes) | source.folded if op.index not in kept}
    for target, why, span in (
        (_FOLDED, "computed while compiling", {op for op in gone if op.index in folded}),
        (_REMOVED, "dropped by a pass", {op for op in gone if op.index not in folded}),
    ):
        if span:
            lines.append(f"{target:<14} <-     {why}")
            members(target, frozenset(span))
    totals = [f"{target}: {count}" for target, count in Counter(target for _, target in placed).items()]
    heading = ["Total number of operators and distribution by targets", f"Total: {len({i for i, _ in placed})}"]
    return "\n".join([*heading, *totals, "", *map(printable, lines), ""])


def _refusals(part: Part, indent: int) -> list[str]:
    return [f"{'':{indent}}not {refusal.pattern}: {refusal.reason}" for refusal in part.refusals]


def _inner_parts(layer: Layer) -> Iterator[tuple[Layer, Part]]:
    return ((inner, part) for inner in layer.nested_steps() if not inner.is_transfer for part in inner.region.parts)


def require_target(program: Program, backend: str) -> None:
    """Refuses a program with a layer on another backend. Only the bodies of IF and WHILE count, not the branching."""
    if lines := list(dict.fromkeys(_fallbacks(program, backend))):
        raise Refusal("fallback", f"{program.graph.name}: not everything runs on {backend}:", *lines)


def _fallbacks(program: Program, backend: str) -> Iterator[str]:
    for layer in program.steps:
        for each in (layer, *layer.nested_steps()):
            if each.target == backend or each.is_transfer or each.inner:
                continue
            for part in each.region.parts:
                what = (
                    describe_span(part.span) if each is layer else f"{each.name} in {describe_span(layer.region.span)}"
                )
                yield f"  {what} runs on {each.target}: {why_not(part, backend)}"


def why_not(part: Part, backend: str) -> str:
    reasons = [refusal.reason for refusal in part.refusals if refusal.pattern.startswith(f"{backend}.")]
    return "; ".join(dict.fromkeys(reasons)) or f"no pattern of {backend} took it"


def _folded(source: Graph) -> set[int]:
    constant: set[Tensor] = set()
    sources: set[SourceOp] = set(source.folded)
    for node in source.nodes:
        if node.op.has_reference and all(tensor.is_constant or tensor in constant for tensor in node.inputs):
            constant.update(node.outputs)
            sources |= node.span
    return {op.index for op in sources}
