"""A layer with weights, as each kernel that may compute it sees it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from microkiln.compiler.backends.shared.accumulators import Accumulators
from microkiln.compiler.interface.cost import Budget, budget_for
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ops.convolution import Weighted
from microkiln.compiler.ops.window import Window


@dataclass(frozen=True)
class WeightedLayer:
    window: Window
    acc: Accumulators
    dtype: str
    zero_point: int
    budget: Budget

    @classmethod
    def of(cls, region: Region) -> Self:
        node, data = region.root, region.root.inputs[0]
        assert isinstance(node.op, Weighted)
        window, budget = node.op.window(node.inputs), budget_for(region.optimize)
        return cls(window, Accumulators.of(node), data.type.dtype, data.zero_point, budget)

    @property
    def channels(self) -> int:
        return len(self.acc.filters)

    @property
    def element_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def pixels(self) -> int:
        """How many pixels its output has."""
        return self.window.output_rows * self.window.columns.outputs
