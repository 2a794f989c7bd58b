"""An operator that only the user knows, and supplies as a C function."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass

from microkiln.compiler.ir.graph import InvalidNode, Node, Operator
from microkiln.compiler.ir.tensor import Array, Shape, Tensor
from microkiln.compiler.ops.checks import require, require_dtype

TYPES = ("float32", "bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
_MAX_NAME = 40


@dataclass(frozen=True)
class Custom(Operator):
    name = "CUSTOM"
    arity = None
    dtypes = TYPES
    has_reference = False

    code: str  # its name in the model file
    shapes: tuple[Shape, ...]  # the outputs' shapes
    options: str = ""  # the bytes of its options, in hexadecimal
    absent: tuple[int, ...] = ()  # the positions of the optional inputs that it does not have

    @property
    def symbol(self) -> str:
        """The function's name. Where the code had to change to be part of it, a hash keeps it apart from others."""
        plain = re.sub(r"\W", "_", self.code, flags=re.ASCII)[:_MAX_NAME]
        digest = "" if plain == self.code else f"_{hashlib.sha256(self.code.encode()).hexdigest()[:6]}"
        return f"microkiln_custom_{plain}{digest}"

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        require(re.fullmatch(r"([0-9a-f]{2})*", self.options), "its options are not hexadecimal")
        positions = range(len(inputs) + len(self.absent))
        require(len(set(self.absent) & set(positions)) == len(self.absent), "its absent inputs are out of range")
        return self.shapes

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        for role, tensors in (("input", inputs), ("output", outputs)):
            for tensor in tensors:
                require_dtype(tensor, role, TYPES)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        raise InvalidNode(f"only the function {self.symbol} knows what it computes")
