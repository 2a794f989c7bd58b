"""Tensors and their types."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
Shape = tuple[int, ...]

MAX_TENSOR_BYTES = 2**30


@dataclass(frozen=True)
class Quantization:
    """real = scale * (stored - zero point), with one pair for the tensor or one per index along `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None = None

    @classmethod
    def per_tensor(cls, scale: float, zero_point: int) -> "Quantization":
        return cls((float(np.float32(scale)),), (zero_point,))


@dataclass(frozen=True)
class TensorType:
    dtype: str
    shape: Shape
    quantization: Quantization | None = None

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def element_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize

    @cached_property
    def nbytes(self) -> int:
        return self.size * self.element_bytes

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class Origin:
    """A value of an ONNX file, and what must be done to it to get the values of a tensor that holds it."""

    name: str
    shape: Shape
    transposes: tuple[tuple[Shape, Shape], ...] = ()  # each is a shape to give it, and then an order of axes
    offset: int = 0  # is added to each stored value, such as -128 where uint8 is held as int8

    def transposed(self, shape: Shape, order: Shape) -> "Origin":
        """Axes of size 1 are left out, so that a transpose and its inverse cancel across a reshape."""
        kept, earlier = [axis for axis, size in enumerate(shape) if size != 1], self.transposes
        shape, order = tuple(shape[axis] for axis in kept), tuple(kept.index(axis) for axis in order if axis in kept)
        if earlier and shape == tuple(earlier[-1][0][axis] for axis in earlier[-1][1]):
            earlier, shape, order = earlier[:-1], earlier[-1][0], tuple(earlier[-1][1][axis] for axis in order)
        return replace(self, transposes=earlier if list(order) == sorted(order) else (*earlier, (shape, order)))

    def held_as(self, type_: TensorType, values: Array) -> Array:
        """From those that the file's value has."""
        for shape, order in self.transposes:
            values = values.reshape(shape).transpose(order)
        values = (values.astype(np.int64) + self.offset).astype(type_.dtype) if self.offset else values
        return values.reshape(type_.shape)


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value of the graph, equal only to itself. A constant has `data`."""

    name: str
    type: TensorType
    data: Array | None = field(default=None, repr=False)
    origin: Origin | None = field(default=None, repr=False)

    @classmethod
    def constant(cls, name: str, data: Array, quantization: Quantization | None = None) -> "Tensor":
        return cls(name, TensorType(data.dtype.name, data.shape, quantization), data)

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def is_constant(self) -> bool:
        return self.data is not None

    @property
    def values(self) -> Array:
        assert self.data is not None, f"{self.name} is not constant"
        return self.data

    @property
    def quantization(self) -> Quantization:
        assert self.type.quantization is not None, f"{self.name} is not quantised"
        return self.type.quantization

    @property
    def scale(self) -> float:
        return self.quantization.scales[0]

    @property
    def zero_point(self) -> int:
        return self.quantization.zero_points[0]


def derived_name(name: str, what: str) -> str:
    """For a tensor that is made from a named value, or on the way to it, and does not hold that value."""
    return f"{name} ({what})"
