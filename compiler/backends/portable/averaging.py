"""What a kernel needs for an average pool that rounds once."""

from dataclasses import dataclass

from microkiln.compiler.backends.portable.maths import scale
from microkiln.compiler.interface.kernel import Function
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ops import AveragePool2D
from microkiln.compiler.ops.quantized import OutputStage, is_quantized


@dataclass(frozen=True)
class Averaging:
    """A window's result is `stage` of (its stored values' sum * (`common_count` / its count) + `start`)."""

    common_count: int
    start: int
    stage: OutputStage
    scale: Function

    @classmethod
    def of(cls, node: Node) -> "Averaging | None":
        op, (data,) = node.op, node.inputs
        if not (isinstance(op, AveragePool2D) and op.rounds_once and is_quantized(data)):
            return None
        count = op.common_count(data)
        return cls(count, -data.zero_point * count, op.output_stage(node), scale("nearest"))
