"""What a stored operator takes, in any format."""

import math
from collections.abc import Container, Sequence

from microkiln.compiler.ir.graph import InvalidNode
from microkiln.compiler.ir.tensor import Shape, Tensor
from microkiln.compiler.ops.checks import require


class Operands:
    inputs: Sequence[Tensor | None]  # an absent one is None
    read_inputs: set[int]

    def optional(self, index: int) -> Tensor | None:
        self.read_inputs.add(index)
        return self.inputs[index] if index < len(self.inputs) else None

    def input(self, index: int) -> Tensor:
        if (tensor := self.optional(index)) is None:
            raise InvalidNode(f"its input {index} is missing")
        return tensor

    def all_inputs(self) -> tuple[Tensor, ...]:
        """Raises InvalidNode if it has none."""
        return tuple(map(self.input, range(len(self.inputs) or 1)))

    def require_inputs_read(self, idle: Container[object] = ()) -> None:
        """Called after the conversion. An input that nothing has asked for may mean what we do not know."""
        for index, tensor in enumerate(self.inputs):
            if tensor and tensor.type.size:
                require(index in self.read_inputs or index in idle, f"its input {index} is not supported")


def axis_of(axis: int, rank: int) -> int:
    """A negative axis counts from the end."""
    require(-rank <= axis < rank, f"its axis {axis} is outside {rank} dimensions")
    return axis % rank


def completed(shape: Sequence[int], size: int) -> Shape:
    """One axis may be -1, for whatever gives the shape that many values."""
    is_open = shape.count(-1) == 1 and 0 not in shape
    return tuple(size // -math.prod(shape) if is_open and each == -1 else each for each in shape)
