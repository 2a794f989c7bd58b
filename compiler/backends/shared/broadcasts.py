"""How a kernel finds the rows of an operand that may be broadcast."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from microkiln.compiler.backends.shared.loops import Loop, nest, strides_of
from microkiln.compiler.interface.kernel import RowWalk
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ir.tensor import Shape, Tensor


def row_axes(tensor: Tensor) -> int:
    """How many of its first axes count its `natural_rows`."""
    return 2 if len(tensor.shape) == 4 else 0


def aligned_shape(tensor: Tensor, output: Tensor) -> Shape:
    """Its shape, with axes of size 1 in front up to the output's rank."""
    return (1,) * (len(output.shape) - len(tensor.shape)) + tensor.shape


def row_loops(inputs: Iterable[Tensor], output: Tensor) -> tuple[Loop, ...]:
    """The loops over one row of the output, with a stride for each input."""
    outer = row_axes(output)
    return nest(output.shape[outer:], *(strides_of(aligned_shape(tensor, output))[outer:] for tensor in inputs))


@dataclass(frozen=True)
class Operand:
    """An input that may be broadcast. It is a literal, or has rows in step with the output's, or else is read whole."""

    number: int
    tensor: Tensor
    literal: float | None = None
    row_length: int = 0
    row_steps: tuple[tuple[int, int, int], ...] = ()  # by axis: the output rows in a step, the steps, and the stride

    @classmethod
    def of(cls, number: int, tensor: Tensor, output: Tensor, *, literals: bool = False) -> "Operand":
        shape, rows = aligned_shape(tensor, output), output.shape[: row_axes(output)]
        if literals and tensor.is_constant and tensor.type.size == 1:
            return cls(number, tensor, tensor.values.item())
        if shape[: len(rows)] == rows:
            return cls(number, tensor, row_length=tensor.type.size // math.prod(rows))
        steps = ((math.prod(rows[axis + 1 :]), count, strides_of(shape)[axis]) for axis, count in enumerate(rows))
        return cls(number, tensor, row_steps=tuple(step for step in steps if step[2]))

    def walk(self, region: Region) -> RowWalk:
        rows = self.tensor.type.size // (self.row_length or self.tensor.type.size)
        return RowWalk.in_step(self.tensor, rows, region.inputs.index(self.tensor))
