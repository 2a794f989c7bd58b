"""Tensors and their types."""

import math
from dataclasses import dataclass, field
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


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value of the graph, equal only to itself. A constant has `data`."""

    name: str
    type: TensorType
    data: Array | None = field(default=None, repr=False)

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
