"""Operators that combine tensors element by element, with broadcasting. Plain integers wrap around."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from microkiln.compiler.ir.graph import InvalidNode, Node, Operator
from microkiln.compiler.ir.tensor import Array, Shape, Tensor
from microkiln.compiler.ops.checks import (
    require,
    require_alike,
    require_factor,
    require_one_dtype,
    require_quantized,
    require_room,
)
from microkiln.compiler.ops.fixed_point import Multipliers
from microkiln.compiler.ops.quantized import (
    NUMBERS,
    REAL,
    Activation,
    OutputStage,
    Rounded,
    activated,
    is_quantized,
    largest_magnitude,
)


@dataclass(frozen=True)
class Elementwise(Operator):
    dtypes: ClassVar[tuple[str, ...]] = NUMBERS
    is_elementwise = True

    @abstractmethod
    def combine(self, node: Node, values: Sequence[Array]) -> Array:
        """The results for stored values of at least one dimension."""

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        return (broadcast([tensor.shape for tensor in inputs]),)

    @np.errstate(all="ignore")
    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        results = self.combine(node, [np.atleast_1d(each) for each in values])
        return (results.astype(node.output.type.dtype).reshape(broadcast([each.shape for each in values])),)


@dataclass(frozen=True)
class Binary(Elementwise):
    arity = 2
    # The values of an integer second input that end the run, since they have no result.
    refuses: ClassVar[Literal["zero", "negative"] | None] = None

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        require_alike(roles(inputs, outputs), self.dtypes)
        if is_quantized(outputs[0]):
            self.check_scales(inputs, outputs[0])

    def check_scales(self, inputs: Sequence[Tensor], output: Tensor) -> None:
        """Raises InvalidNode for scales that `combine` cannot take."""


@dataclass(frozen=True)
class Extremum(Binary):
    """Compares stored values whatever their scales, as TensorFlow Lite does. If either is NaN it gives the second."""

    selects_values = True
    is_exact = True

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        require_one_dtype(roles(inputs, outputs), self.dtypes)


@dataclass(frozen=True)
class Minimum(Extremum):
    name = "MINIMUM"

    def combine(self, node: Node, values: Sequence[Array]) -> Array:
        return np.where(values[0] < values[1], values[0], values[1])


@dataclass(frozen=True)
class Maximum(Extremum):
    name = "MAXIMUM"

    def combine(self, node: Node, values: Sequence[Array]) -> Array:
        return np.where(values[0] > values[1], values[0], values[1])


@dataclass(frozen=True)
class Arithmetic(Binary):
    activation: Activation = "none"

    @abstractmethod
    def output_factor(self, inputs: Sequence[Tensor], output: Tensor) -> float: ...

    def check_scales(self, inputs: Sequence[Tensor], output: Tensor) -> None:
        require_factor(self.output_factor(inputs, output))

    def output_stage(self, node: Node) -> OutputStage:
        return OutputStage.of([self.output_factor(node.inputs, node.output)], node.output, self.activation)


@dataclass(frozen=True)
class Mul(Arithmetic, Rounded):
    name = "MUL"
    fuses_activation = True

    def output_factor(self, inputs: Sequence[Tensor], output: Tensor) -> float:
        return inputs[0].scale * inputs[1].scale / output.scale

    def check_scales(self, inputs: Sequence[Tensor], output: Tensor) -> None:
        super().check_scales(inputs, output)
        if self.rounds_once:
            require_room(self.output_factor(inputs, output), math.prod(map(largest_magnitude, inputs)))

    def output_stage(self, node: Node) -> OutputStage:
        factor = self.output_factor(node.inputs, node.output)
        return OutputStage.of([factor], node.output, self.activation, self.rounding_of())

    def combine(self, node: Node, values: Sequence[Array]) -> Array:
        if not is_quantized(node.output):
            return activated(self.activation, values[0] * values[1])
        first, second = centred(node, values)
        return self.output_stage(node).apply(first * second)

    def float_error(self, node: Node, values: Sequence[Array], magnitudes: Sequence[Array]) -> Sequence[Array]:
        return [2 * magnitudes[0]]


@dataclass(frozen=True)
class Aligned(Arithmetic):
    """Both operands are brought to a common scale: twice the larger one's, with `extra_bits` more."""

    @abstractmethod
    def extra_bits(self, output: Tensor) -> int: ...

    def check_scales(self, inputs: Sequence[Tensor], output: Tensor) -> None:
        require(any(tensor.scale for tensor in inputs), "its inputs have the scale 0")
        super().check_scales(inputs, output)

    def operand_multipliers(self, node: Node, operand: int) -> Multipliers:
        return Multipliers.of([node.inputs[operand].scale / _common_scale(node.inputs)])

    def terms(self, node: Node, operand: int, values: Array) -> Array:
        """An operand's values in the common scale."""
        steps = values.astype(np.int64) - node.inputs[operand].zero_point
        return self.operand_multipliers(node, operand).apply(steps << self.extra_bits(node.output))


@dataclass(frozen=True)
class Additive(Aligned):
    sign: ClassVar[int]  # what the second operand is multiplied by
    fuses_activation = True

    def extra_bits(self, output: Tensor) -> int:
        return fraction_bits(output)

    def check_scales(self, inputs: Sequence[Tensor], output: Tensor) -> None:
        require(all(tensor.scale for tensor in inputs), "an input of it has the scale 0")
        require(
            self.output_factor(inputs, output) < 1,
            f"its output scale is over 2^{fraction_bits(output) - 1} times finer than an input's",
        )

    def output_factor(self, inputs: Sequence[Tensor], output: Tensor) -> float:
        return _common_scale(inputs) / ((1 << fraction_bits(output)) * output.scale)

    def combine(self, node: Node, values: Sequence[Array]) -> Array:
        if not is_quantized(node.output):
            return activated(self.activation, values[0] + self.sign * values[1])
        accumulators = self.terms(node, 0, values[0]) + self.sign * self.terms(node, 1, values[1])
        return self.output_stage(node).apply(accumulators)

    def float_error(self, node: Node, values: Sequence[Array], magnitudes: Sequence[Array]) -> Sequence[Array]:
        return [2 * magnitudes[0]]


@dataclass(frozen=True)
class Add(Additive):
    name = "ADD"
    sign = 1


@dataclass(frozen=True)
class Sub(Additive):
    name = "SUB"
    sign = -1


@dataclass(frozen=True)
class SquaredDifference(Aligned):
    name = "SQUARED_DIFFERENCE"
    dtypes = ("int8", "int16", "float32", "int32")
    result_range = (0, math.inf)

    def extra_bits(self, output: Tensor) -> int:
        return 0 if output.type.dtype == "int16" else 7

    def output_factor(self, inputs: Sequence[Tensor], output: Tensor) -> float:
        return _common_scale(inputs) ** 2 / ((1 << 2 * self.extra_bits(output)) * output.scale)

    def combine(self, node: Node, values: Sequence[Array]) -> Array:
        if not is_quantized(node.output):
            return activated(self.activation, np.square(values[0] - values[1]))
        return self.output_stage(node).apply(np.square(self.terms(node, 0, values[0]) - self.terms(node, 1, values[1])))


@dataclass(frozen=True)
class Prelu(Binary, Rounded):
    """The first input, times the second where it is negative. With int16 data the slopes may be int8."""

    name = "PRELU"
    dtypes = REAL

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        if (inputs[0].type.dtype, inputs[1].type.dtype) != ("int16", "int8"):
            return super().check_types(inputs, outputs)
        require_alike({"input": inputs[0], "output": outputs[0]})
        require_quantized(inputs[1], "slope")
        return self.check_scales(inputs, outputs[0])

    def check_scales(self, inputs: Sequence[Tensor], output: Tensor) -> None:
        for factor in self._factors(inputs, output):
            require_factor(factor)
        if self.rounds_once:
            require_room(self._factors(inputs, output), np.cumprod([largest_magnitude(each) for each in inputs]))

    def stages(self, node: Node) -> tuple[OutputStage, ...]:
        """The first requantises the values from 0 up, and the second the negative ones times their slopes."""
        factors = self._factors(node.inputs, node.output)
        return tuple(OutputStage.of([factor], node.output, rounding=self.rounding_of()) for factor in factors)

    def _factors(self, inputs: Sequence[Tensor], output: Tensor) -> tuple[float, float]:
        return inputs[0].scale / output.scale, inputs[0].scale * inputs[1].scale / output.scale

    def combine(self, node: Node, values: Sequence[Array]) -> Array:
        if not is_quantized(node.output):
            return np.where(values[0] >= 0, values[0], values[0] * values[1])
        (data, slopes), (kept, leaked) = centred(node, values), self.stages(node)
        return np.where(data >= 0, kept.apply(data), leaked.apply(data * slopes))


def broadcast(shapes: Sequence[Shape]) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except (ValueError, RuntimeError):
        raise InvalidNode(f"{' and '.join(str(list(shape)) for shape in shapes)} do not broadcast") from None


def roles(inputs: Sequence[Tensor], outputs: Sequence[Tensor] = ()) -> dict[str, Tensor]:
    return dict(zip(("first input", "second input", "output"), (*inputs, *outputs), strict=False))


def centred(node: Node, values: Sequence[Array]) -> list[Array]:
    """Each input less its zero point."""
    return [each.astype(np.int64) - tensor.zero_point for each, tensor in zip(values, node.inputs, strict=True)]


def fraction_bits(tensor: Tensor) -> int:
    return 15 if tensor.type.dtype == "int16" else 20


def _common_scale(inputs: Sequence[Tensor]) -> float:
    return 2 * max(tensor.scale for tensor in inputs)
