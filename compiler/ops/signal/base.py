"""What the signal operators share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from microkiln.compiler.ir.graph import Operator
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.ops.checks import require, require_dtype


@dataclass(frozen=True)
class Signal(Operator):
    dtypes: ClassVar[tuple[str, ...]]  # the types that its first input may have
    other_inputs: ClassVar[tuple[str, ...]] = ()  # their types, where "T" is that of the first
    output_types: ClassVar[tuple[str, ...]]

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        require_dtype(inputs[0], "input", self.dtypes)
        sides = ("input", inputs, ("T", *self.other_inputs)), ("output", outputs, self.output_types)
        for side, tensors, dtypes in sides:
            for index, (tensor, dtype) in enumerate(zip(tensors, dtypes, strict=True)):
                require_dtype(tensor, f"{side} {index}", (inputs[0].type.dtype if dtype == "T" else dtype,))

    def require_within(self, low: int, high: int, *attributes: str) -> None:
        for attribute in attributes:
            value = getattr(self, attribute)
            require(low <= value <= high, f"its {attribute} is {value}, outside {low} to {high}")


def vector_length(tensor: Tensor) -> int:
    require(len(tensor.shape) == 1, f"its input {list(tensor.shape)} is not a vector")
    return tensor.shape[0]


def last_length(tensor: Tensor) -> int:
    require(tensor.shape and tensor.type.size, f"its input {list(tensor.shape)} has no samples")
    return tensor.shape[-1]
