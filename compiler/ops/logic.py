"""Comparisons, the operators on their results, and CAST."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.ops.binary import Binary, Elementwise, centred, roles
from microkiln.compiler.ops.checks import require, require_dtype, require_one_dtype, require_quantized
from microkiln.compiler.ops.fixed_point import Multipliers
from microkiln.compiler.ops.quantized import NUMBERS, is_quantized


@dataclass(frozen=True)
class Comparison(Binary):
    """8-bit operands are rounded to 256ths first, as in TensorFlow Lite. int16 ones get a finer common scale."""

    function: ClassVar[np.ufunc]
    result_range = (0, 1)

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        require_one_dtype(roles(inputs), self.dtypes)
        require_dtype(outputs[0], "output", ("bool",))
        if self.is_scaled(inputs):
            for role, tensor in roles(inputs).items():
                require_quantized(tensor, role)
                require(tensor.scale < 2**7, f"its {role} has the scale {tensor.scale:g}, which is not below 128")

    def is_scaled(self, inputs: Sequence[Tensor]) -> bool:
        return any(is_quantized(tensor) and tensor.type.quantization for tensor in inputs)

    def extra_bits(self, node: Node) -> int:
        return 15 if node.inputs[0].type.dtype == "int16" else 8

    def operand_multipliers(self, node: Node, operand: int) -> Multipliers:
        unit = 2 * max(tensor.scale for tensor in node.inputs) if node.inputs[0].type.dtype == "int16" else 1
        return Multipliers.of([node.inputs[operand].scale / (unit or 1)])

    def combine(self, node: Node, values: Sequence[Array]) -> Array:
        if self.is_scaled(node.inputs):
            steps = enumerate(centred(node, values))
            values = [self.operand_multipliers(node, n).apply(each << self.extra_bits(node)) for n, each in steps]
        results: Array = self.function(*values)
        return results


@dataclass(frozen=True)
class Equal(Comparison):
    name = "EQUAL"
    dtypes = (*NUMBERS, "bool")
    function = np.equal


@dataclass(frozen=True)
class NotEqual(Comparison):
    name = "NOT_EQUAL"
    dtypes = (*NUMBERS, "bool")
    function = np.not_equal


@dataclass(frozen=True)
class Less(Comparison):
    name = "LESS"
    function = np.less


@dataclass(frozen=True)
class LessEqual(Comparison):
    name = "LESS_EQUAL"
    function = np.less_equal


@dataclass(frozen=True)
class Greater(Comparison):
    name = "GREATER"
    function = np.greater


@dataclass(frozen=True)
class GreaterEqual(Comparison):
    name = "GREATER_EQUAL"
    function = np.greater_equal


@dataclass(frozen=True)
class LogicalAnd(Comparison):
    name = "LOGICAL_AND"
    dtypes = ("bool",)
    function = np.logical_and


@dataclass(frozen=True)
class LogicalOr(Comparison):
    name = "LOGICAL_OR"
    dtypes = ("bool",)
    function = np.logical_or


@dataclass(frozen=True)
class LogicalNot(Elementwise):
    name = "LOGICAL_NOT"
    arity = 1
    dtypes = ("bool",)

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        require_one_dtype({"input": inputs[0], "output": outputs[0]}, self.dtypes)

    def combine(self, node: Node, values: Sequence[Array]) -> Array:
        return ~values[0]


@dataclass(frozen=True)
class SelectV2(Elementwise):
    """The second input's stored value where the first is true, and else the third's."""

    name = "SELECT_V2"
    arity = 3
    dtypes = (*NUMBERS, "bool")
    is_exact = True

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        require_dtype(inputs[0], "condition", ("bool",))
        require_one_dtype({"second input": inputs[1], "third input": inputs[2], "output": outputs[0]}, self.dtypes)

    def combine(self, node: Node, values: Sequence[Array]) -> Array:
        return np.where(values[0], values[1], values[2])


@dataclass(frozen=True)
class Cast(Elementwise):
    """Converts stored values. Integers wrap around. Floats are rounded towards zero and saturate, and NaN gives 0."""

    name = "CAST"
    arity = 1
    dtypes = (*NUMBERS, "uint32", "bool")
    is_exact = True

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        require_dtype(inputs[0], "input", self.dtypes)
        require_dtype(outputs[0], "output", self.dtypes)

    def combine(self, node: Node, values: Sequence[Array]) -> Array:
        given, wanted = values[0], np.dtype(node.output.type.dtype)
        if given.dtype.kind != "f" or wanted.kind not in "iu":
            return given
        limits = np.iinfo(wanted)
        above = given >= float(limits.max + 1)
        inside = np.where(above | np.isnan(given), 0, np.maximum(given, limits.min)).astype(wanted)
        return np.where(above, limits.max, inside)
