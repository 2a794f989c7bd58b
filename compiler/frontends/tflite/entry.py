"""An operator's entry in a .tflite file: its options, and its inputs as tensors or as numbers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tflite

from microkiln.compiler.frontends.operands import Operands
from microkiln.compiler.frontends.tflite.allocation import Allocation
from microkiln.compiler.frontends.tflite.file import TfliteFile, enum_names
from microkiln.compiler.frontends.tflite.variables import Variables
from microkiln.compiler.ir import limits
from microkiln.compiler.ir.graph import Operator
from microkiln.compiler.ir.tensor import Array, Shape, Tensor
from microkiln.compiler.ops.checks import require
from microkiln.compiler.ops.quantized import Activation

Converted = tuple[Operator, tuple[Tensor, ...]]


_MOST_LISTED = 4 * limits.RANK.most  # axes, or sizes along them
_ACTIVATIONS: dict[int, Activation] = {
    tflite.ActivationFunctionType.NONE: "none",
    tflite.ActivationFunctionType.RELU: "relu",
    tflite.ActivationFunctionType.RELU6: "relu6",
    tflite.ActivationFunctionType.RELU_N1_TO_1: "relu_n1_to_1",
}


class _Watched:
    """A table of options that notes which of its fields are asked for."""

    def __init__(self, table: Any, asked: set[str]) -> None:
        self._table, self._asked = table, asked

    def __getattr__(self, name: str) -> Any:
        self._asked.add(name.removesuffix("Length"))
        return getattr(self._table, name)


@dataclass(frozen=True)
class Entry(Operands):
    """An operator as the file has it."""

    file: TfliteFile
    table: Any
    inputs: Sequence[Tensor | None]
    outputs: Sequence[Tensor]
    allocation: Allocation | None  # in a file from Vela
    variables: Variables  # an input that the file marks as a variable is one of these
    custom_operators: bool = False  # whether an unknown one becomes a function for the user to supply
    read_inputs: set[int] = field(default_factory=set)
    read_options: set[str] = field(default_factory=set)

    def options(self, kind: Any) -> Any:
        """The options table, or None."""
        stored = self.table.BuiltinOptions()
        if stored is None or self.table.BuiltinOptionsType() != getattr(tflite.BuiltinOptions, kind.__name__):
            return None
        options = kind()
        options.Init(stored.Bytes, stored.Pos)
        return _Watched(options, self.read_options)

    def required_options(self, kind: Any) -> Any:
        options = self.options(kind)
        require(options, "its options are missing")
        return options

    def integers(self, index: int, role: str, count: int | None = None) -> list[int]:
        """A constant input that becomes an attribute."""
        tensor = self.input(index)
        require(tensor.is_constant or tensor.type.size == 0, f"its {role} input is not constant")
        require(tensor.type.dtype in ("int32", "int64"), f"its {role} input is {tensor.type.dtype}, not int32 or int64")
        require(count in (None, tensor.type.size), f"its {role} input has {tensor.type.size} values, not {count}")
        require(count or tensor.type.size <= _MOST_LISTED, f"its {role} input has {tensor.type.size} values")
        return tensor.values.ravel().tolist() if tensor.type.size else []

    def filled(self, shape: Shape, dtype: str, value: int = 0) -> Array:
        """For a constant or a variable that the file does not store."""
        self.file.allowance.spend(limits.CONSTANT_BYTES, math.prod(shape) * np.dtype(dtype).itemsize)
        return np.full(shape, value, dtype)


def fused_activation(options: Any) -> Activation:
    code = options.FusedActivationFunction() if options else tflite.ActivationFunctionType.NONE
    name = enum_names(tflite.ActivationFunctionType).get(code, code)
    require(code in _ACTIVATIONS, f"its fused activation {name} is not supported")
    return _ACTIVATIONS[code]
