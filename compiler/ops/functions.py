"""Functions of one real number. TensorFlow Lite defines their quantised forms by tables made in float32."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.ops.checks import require, require_factor
from microkiln.compiler.ops.fixed_point import Multipliers
from microkiln.compiler.ops.pointwise import Pointwise, tabulated
from microkiln.compiler.ops.quantized import PLAIN, OutputStage, is_quantized, saturated
from microkiln.compiler.ops.series import interpolate, inverse_root, sampled

ROOT_BITS = 20  # fraction bits of a quantised value's inverse root
_erfc = np.vectorize(math.erfc, otypes=[np.float64])


@dataclass(frozen=True)
class RealFunction(Pointwise):
    dtypes: ClassVar[tuple[str, ...]] = ("float32",)
    function: ClassVar[np.ufunc | np.vectorize]

    def real(self, x: Array) -> Array:
        results: Array = self.function(x)
        return results

    def sampled_at(self, node: Node, x: Array) -> Array:
        return self.real(x.astype(np.float64)).astype(np.float32)

    @np.errstate(all="ignore")
    def samples(self, node: Node) -> Array:
        """The table in which an int16 input is interpolated."""
        return sampled(partial(self.sampled_at, node), node.inputs[0].scale, 0, node.output.scale)

    def apply(self, node: Node, centred: Array) -> Array:
        if node.output.type.dtype == "int16":
            return interpolate(self.samples(node), centred)
        return tabulated(self.real, node, centred)


@dataclass(frozen=True)
class Exp(RealFunction):
    name = "EXP"
    dtypes = ("int8", "int16", "float32")
    function = np.exp


@dataclass(frozen=True)
class Log(RealFunction):
    """The quantised logarithm of what is not positive is the lowest value."""

    name = "LOG"
    dtypes = ("int8", "int16", "float32")
    function = np.log
    is_approximated = True

    def sampled_at(self, node: Node, x: Array) -> Array:
        return np.where(x > 0, super().sampled_at(node, x), np.float32(-(2**15) * node.output.scale))


@dataclass(frozen=True)
class Sinusoid(RealFunction):
    def float_error(self, node: Node, values: Sequence[Array], magnitudes: Sequence[Array]) -> Sequence[Array]:
        """Reducing the argument leaves an absolute error."""
        return [4 * (magnitudes[0] + 1)]


@dataclass(frozen=True)
class Sin(Sinusoid):
    name = "SIN"
    function = np.sin


@dataclass(frozen=True)
class Cos(Sinusoid):
    name = "COS"
    function = np.cos


@dataclass(frozen=True)
class Square(RealFunction):
    name = "SQUARE"
    function = np.square
    result_range = (0, math.inf)


@dataclass(frozen=True)
class Neg(RealFunction):
    name = "NEG"
    dtypes = PLAIN
    function = np.negative
    is_exact = True


@dataclass(frozen=True)
class Floor(RealFunction):
    name = "FLOOR"
    function = np.floor
    is_exact = True


@dataclass(frozen=True)
class Ceil(RealFunction):
    name = "CEIL"
    function = np.ceil
    is_exact = True


@dataclass(frozen=True)
class Round(RealFunction):
    """Ties go to the even number."""

    name = "ROUND"
    function = np.rint
    is_exact = True


@dataclass(frozen=True)
class Elu(RealFunction):
    name = "ELU"
    dtypes = ("int8", "float32")
    is_approximated = True

    def real(self, x: Array) -> Array:
        return np.where(x < 0, np.expm1(x), x)

    def apply(self, node: Node, centred: Array) -> Array:
        return tabulated(lambda x: np.where(x < 0, np.exp(x).astype(np.float32) - 1, x), node, centred)


@dataclass(frozen=True)
class Gelu(RealFunction):
    name = "GELU"
    dtypes = ("int8", "uint8", "int16", "float32")

    approximate: bool = False  # whether it uses the approximation by tanh

    def real(self, x: Array) -> Array:
        """Step by step in float32, since LiteRT's roundings show in an int16 table."""
        x = x.astype(np.float32)
        if self.approximate:
            inner = math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x)
            gates = 1 + np.tanh(inner.astype(np.float64)).astype(np.float32)
        else:
            gates = _erfc(x * -math.sqrt(0.5)).astype(np.float32)
        results: Array = 0.5 * x * gates
        return results

    def float_error(self, node: Node, values: Sequence[Array], magnitudes: Sequence[Array]) -> Sequence[Array]:
        """It is the input times a gate that has an absolute error."""
        return [4 * (magnitudes[0] + np.abs(values[0]))]


@dataclass(frozen=True)
class Root(RealFunction):
    """A negative float gives NaN, and a negative quantised value ends the run."""

    dtypes = ("int8", "int16", "float32")

    def lowest_input(self, node: Node) -> int | None:
        (data,) = node.inputs
        return data.zero_point if is_quantized(data) and data.zero_point > np.iinfo(data.type.dtype).min else None


@dataclass(frozen=True)
class Sqrt(Root):
    name = "SQRT"
    function = np.sqrt
    result_range = (0, math.inf)

    def apply(self, node: Node, centred: Array) -> Array:
        """LiteRT rounds down."""
        roots = np.sqrt(np.float32(node.inputs[0].scale) * centred.astype(np.float32))
        return saturated(np.floor(roots / np.float32(node.output.scale)) + node.output.zero_point, node.output)


@dataclass(frozen=True)
class Rsqrt(Root):
    name = "RSQRT"

    def real(self, x: Array) -> Array:
        """Rounded twice, as everyone computes it."""
        results: Array = 1 / np.sqrt(x).astype(np.float32)
        return results

    def _factor(self, data: Tensor, output: Tensor) -> float:
        return 1 / math.ldexp(math.sqrt(data.scale) * output.scale, ROOT_BITS)

    def check_scales(self, data: Tensor, output: Tensor) -> None:
        require(data.scale, "its input has the scale 0")
        require_factor(self._factor(data, output), 10)

    def output_stage(self, node: Node) -> OutputStage:
        return OutputStage.of([self._factor(node.inputs[0], node.output)], node.output)

    def apply(self, node: Node, centred: Array) -> Array:
        roots, stage = inverse_root(centred), self.output_stage(node)
        fixed = Multipliers(roots.mantissas, roots.exponents + ROOT_BITS).apply(np.ones_like(centred))
        return np.where(centred > 0, stage.apply(fixed), stage.high)
