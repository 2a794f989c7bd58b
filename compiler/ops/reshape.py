"""RESHAPE, and its copying form."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Array, Shape, Tensor
from microkiln.compiler.ops.checks import require
from microkiln.compiler.ops.movement import Move


@dataclass(frozen=True)
class Reshape(Move):
    name = "RESHAPE"
    arity = 1
    is_view = True

    shape: Shape

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        require(
            min(self.shape, default=0) >= 0 and math.prod(self.shape) == inputs[0].type.size,
            f"{list(inputs[0].shape)} cannot become {list(self.shape)}",
        )
        return (self.shape,)

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        before, after = inputs[0].type.dtype, outputs[0].type.dtype
        require(before == after, f"it changes {before} to {after}")

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        return (values[0].reshape(self.shape),)

    def is_channelwise(self, node: Node) -> bool:
        return self.is_view and node.inputs[0].shape[-1:] == self.shape[-1:]


@dataclass(frozen=True)
class Copy(Reshape):
    """A reshape whose output may lie elsewhere than its input."""

    name = "COPY"
    is_view = False
