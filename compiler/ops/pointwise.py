"""Functions of one value. On an 8-bit input each is a table; those here are made of straight lines."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from microkiln.compiler.ir.graph import Node, Operator
from microkiln.compiler.ir.tensor import Array, Shape, Tensor
from microkiln.compiler.ops.checks import (
    require,
    require_alike,
    require_data,
    require_dtype,
    require_factor,
    require_quantized,
    require_room,
)
from microkiln.compiler.ops.fixed_point import round_array
from microkiln.compiler.ops.quantized import (
    QUANTIZED,
    REAL,
    Activation,
    OutputStage,
    Rounded,
    activated,
    is_quantized,
    largest_magnitude,
    saturated,
)


@dataclass(frozen=True)
class Pointwise(Operator):
    arity = 1
    dtypes: ClassVar[tuple[str, ...]] = REAL
    is_elementwise = True

    @abstractmethod
    def real(self, x: Array) -> Array:
        """The function itself. Floats come as float64."""

    @abstractmethod
    def apply(self, node: Node, centred: Array) -> Array:
        """The stored results for a vector of inputs less their zero point."""

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        return (inputs[0].shape,)

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        require_alike({"input": inputs[0], "output": outputs[0]}, self.dtypes)
        if is_quantized(inputs[0]):
            self.check_scales(inputs[0], outputs[0])

    def check_scales(self, data: Tensor, output: Tensor) -> None:
        """Raises InvalidNode for scales that `apply` cannot take."""

    def lowest_input(self, node: Node) -> int | None:
        """The lowest stored value that has a result, or None if all have one. A lower value ends the run."""
        return None

    @np.errstate(all="ignore")
    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        data, given = node.inputs[0], values[0].ravel()
        if (lowest := self.lowest_input(node)) is not None:
            require_data(given.min() >= lowest, node, "an input is outside its domain")
        if is_quantized(data):
            results = self.apply(node, given.astype(np.int64) - data.zero_point)
        else:
            results = self.real(given.astype(np.float64) if given.dtype.kind == "f" else given)
        return (results.astype(node.output.type.dtype).reshape(values[0].shape),)

    def table(self, node: Node) -> Array:
        """The 256 results for an 8-bit input, from its lowest value to its highest."""
        limits = np.iinfo(node.inputs[0].type.dtype)
        centred = np.arange(limits.min, limits.max + 1) - node.inputs[0].zero_point
        with np.errstate(all="ignore"):
            return self.apply(node, centred).astype(node.output.type.dtype)


@dataclass(frozen=True)
class Rescaling(Pointwise, Rounded):
    """Changes to the output's scale and zero point, and clamps."""

    activation: ClassVar[Activation] = "none"

    def check_scales(self, data: Tensor, output: Tensor) -> None:
        require_factor(data.scale / output.scale)
        if self.rounds_once:
            require_room(data.scale / output.scale, largest_magnitude(data))

    def real(self, x: Array) -> Array:
        return activated(self.activation, x)

    def output_stage(self, node: Node) -> OutputStage:
        factor = node.inputs[0].scale / node.output.scale
        return OutputStage.of([factor], node.output, self.activation, self.rounding_of())

    def apply(self, node: Node, centred: Array) -> Array:
        return self.output_stage(node).apply(centred)


@dataclass(frozen=True)
class Clamp(Rescaling):
    is_clamp = True
    selects_values = True
    is_exact = True


@dataclass(frozen=True)
class Relu(Clamp):
    name = "RELU"
    activation = "relu"


@dataclass(frozen=True)
class Relu6(Clamp):
    """It rescales, as LiteRT does. TensorFlow Lite Micro ignores the output's scale, which is wrong."""

    name = "RELU6"
    activation = "relu6"


@dataclass(frozen=True)
class ReluN1To1(Clamp):
    name = "RELU_N1_TO_1"
    activation = "relu_n1_to_1"


@dataclass(frozen=True)
class Relu0To1(Clamp):
    name = "RELU_0_TO_1"
    activation = "relu_0_to_1"


@dataclass(frozen=True)
class Abs(Rescaling):
    name = "ABS"
    dtypes = (*REAL, "int32")
    result_range = (0, math.inf)
    is_exact = True

    def real(self, x: Array) -> Array:
        magnitudes: Array = np.abs(x)
        return magnitudes

    def apply(self, node: Node, centred: Array) -> Array:
        return super().apply(node, np.abs(centred))


@dataclass(frozen=True)
class LeakyRelu(Rescaling):
    name = "LEAKY_RELU"

    alpha: float

    def leak_factor(self, data: Tensor, output: Tensor) -> float:
        return abs(data.scale * self.alpha / output.scale)

    def check_scales(self, data: Tensor, output: Tensor) -> None:
        super().check_scales(data, output)
        require_factor(self.leak_factor(data, output))
        if self.rounds_once:
            require_room(self.leak_factor(data, output), largest_magnitude(data))

    def leak_stage(self, node: Node) -> OutputStage:
        return OutputStage.of([self.leak_factor(node.inputs[0], node.output)], node.output, rounding=self.rounding_of())

    def real(self, x: Array) -> Array:
        return np.where(x > 0, x, x * np.float32(self.alpha))

    def apply(self, node: Node, centred: Array) -> Array:
        stage = self.output_stage(node)
        leaked = self.leak_stage(node).scaled(centred)
        return np.where(centred < 0, stage.store(-leaked if self.alpha < 0 else leaked), stage.apply(centred))


@dataclass(frozen=True)
class Quantize(Rescaling):
    """From any quantised type, or from float32. int32 may have a scale too.

    A NaN becomes the lowest value. A float's ties go away from zero, or to the even number if it `rounds_once`.
    """

    name = "QUANTIZE"
    dtypes = (*REAL, "int32")

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        (data,), (output,) = inputs, outputs
        require_dtype(data, "input", self.dtypes)
        require_quantized(output, "output", (*QUANTIZED, "int32") if is_quantized(data) else QUANTIZED)
        if data.type.dtype != "float32":
            require_quantized(data, "input", self.dtypes)
            require_factor(data.scale / output.scale, 29 if is_quantized(output) else 14)
            if self.rounds_once:
                require(is_quantized(data) and is_quantized(output), "it cannot round int32 once")
                self.check_scales(data, output)
        for tensor in (data, output):
            require(tensor.type.dtype != "int32" or not tensor.zero_point, "its int32 has a zero point other than 0")

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        if node.inputs[0].type.dtype != "float32":
            centred = values[0].astype(np.int64).ravel() - node.inputs[0].zero_point
            return (self.apply(node, centred).reshape(values[0].shape),)
        with np.errstate(over="ignore", invalid="ignore"):
            steps = (np.rint if self.rounds_once else round_array)(values[0] / np.float32(node.output.scale))
        return (saturated(steps + node.output.zero_point, node.output),)


@dataclass(frozen=True)
class Dequantize(Pointwise):
    """From a quantised type, or from float16. There may be a scale and zero point per channel."""

    name = "DEQUANTIZE"
    dtypes = (*QUANTIZED, "float16")
    is_exact = True

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        (data,), (output,) = inputs, outputs
        require_dtype(data, "input", self.dtypes)
        if is_per_channel(data):
            given = data.quantization
            fits = given.axis in range(len(data.shape)) and len(given.scales) == len(given.zero_points)
            require(fits and len(given.scales) == data.shape[given.axis or 0], "its scales do not fit its input")
            require(max(map(abs, given.zero_points)) <= 2**15, "a zero point of its input is out of range")
        elif is_quantized(data):
            require_quantized(data, "input")
        require(output.type.dtype == "float32", f"its output is {output.type.dtype}, not float32")

    def real(self, x: Array) -> Array:
        return x

    def apply(self, node: Node, centred: Array) -> Array:
        if not is_per_channel(data := node.inputs[0]):
            return centred * data.scale
        given = data.quantization
        channels = np.moveaxis(centred.reshape(data.shape) + data.zero_point, given.axis or 0, -1)
        reals: Array = (channels - given.zero_points) * given.scales
        return np.moveaxis(reals, -1, given.axis or 0).ravel()


def tabulated(function: Callable[[Array], Array], node: Node, centred: Array) -> Array:
    """An 8-bit function that TensorFlow Lite defines through float32."""
    reals = np.float32(node.inputs[0].scale) * centred.astype(np.float32)
    steps = function(reals.astype(np.float64)).astype(np.float32) * (1 / np.float32(node.output.scale))
    return saturated(round_array(steps) + node.output.zero_point, node.output)


def is_per_channel(tensor: Tensor) -> bool:
    return is_quantized(tensor) and tensor.type.quantization is not None and len(tensor.quantization.scales) > 1
