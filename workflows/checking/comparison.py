"""A tensor's values as a run showed them, and as they compare with the right ones."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.numerics.tolerance import errors_of
from microkiln.workflows.execution.probing import Values


@dataclass(frozen=True)
class Observation:
    """The values that a run showed for `tensor`.

    If they are only a part of the reference's tensor, or in another order, `indices` are their flat positions there.
    """

    tensor: Tensor
    values: Array
    indices: Array | None = None

    def part_of(self, whole: Array) -> Array:
        return whole.reshape(self.values.shape) if self.indices is None else whole.ravel()[self.indices]


@dataclass(frozen=True)
class TensorComparison:
    tensor: Tensor
    found: Array
    right: Array
    tolerance: Array | float = 0

    @cached_property
    def wrong(self) -> Array:
        differs = np.asarray(self.found != self.right)
        return np.asarray(errors_of(self.found, self.right) > self.tolerance) if differs.any() else differs


@dataclass(frozen=True)
class WrongTensor:
    """A sample's first wrong tensor, with the `values` of the tensors that it was computed from.

    The generated code showed it, unless `runtime` names another runtime.
    """

    sample: int
    comparison: TensorComparison
    values: Values
    runtime: str | None = None

    @classmethod
    def among(
        cls, sample: int, comparisons: Iterable[TensorComparison], values: Values, runtime: str | None = None
    ) -> "WrongTensor | None":
        return next((cls(sample, each, values, runtime) for each in comparisons if each.wrong.any()), None)
