"""What a layer with weights accumulates, and the bounds that let a backend prove an epilogue exact."""

from dataclasses import dataclass, replace

import numpy as np

from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.ops.convolution import Weighted
from microkiln.compiler.ops.fixed_point import INT32_MAX, Multipliers
from microkiln.compiler.ops.quantized import OutputStage


@dataclass(frozen=True)
class Accumulators:
    """A channel's output is `stage` of (filter · stored inputs + bias). The bias includes the input's zero point."""

    filters: Array  # [channel, row, column, input channel]
    biases: Array
    stage: OutputStage
    lowest: Array  # the bounds of each channel's dot product, without its bias
    highest: Array

    @classmethod
    def of(cls, node: Node, filters: Array | None = None) -> "Accumulators":
        """`filters` replace the node's own, and must have their zero point subtracted already."""
        assert isinstance(node.op, Weighted)
        data, weights, bias = node.inputs
        if filters is None:
            filters = node.op.filters(weights).astype(np.int64) - weights.zero_point
        flat, limits = filters.reshape(len(filters), -1), np.iinfo(data.type.dtype)
        up, down = np.maximum(flat, 0).sum(1), np.minimum(flat, 0).sum(1)
        biases = bias.values.ravel() - data.zero_point * (up + down)
        lowest, highest = limits.max * down + limits.min * up, limits.max * up + limits.min * down
        return cls(filters, biases, node.op.output_stage(node), lowest, highest)._with_plain_constants()

    @classmethod
    def between(cls, lowest: int, highest: int, stage: OutputStage, bias: int = 0) -> "Accumulators":
        """For an operator without filters: one channel, whose value before `bias` may be anything in that range."""
        return cls(np.ones((1, 1, 1, 1)), np.array([bias]), stage, np.array([lowest]), np.array([highest]))

    @property
    def magnitudes(self) -> Array:
        """The largest absolute value of each channel's accumulator, with its bias."""
        largest: Array = np.maximum(-self.lowest - self.biases, self.highest + self.biases)
        return largest

    @property
    def may_wrap(self) -> Array:
        return self.magnitudes > INT32_MAX >> self.stage.multipliers.left_shifts

    @property
    def varies(self) -> Array:
        return self.lowest < self.highest

    def _with_plain_constants(self) -> "Accumulators":
        """Gives each channel with a constant output an ordinary scale, as an extreme one slows the whole layer."""
        outputs = self.stage.apply(self.lowest + self.biases).astype(np.int64)
        constant = (outputs == self.stage.apply(self.highest + self.biases)) & ~self.may_wrap
        multipliers, plain = self.stage.multipliers, Multipliers.of([1 / 256])
        restated = Multipliers(
            np.where(constant, plain.mantissas, multipliers.mantissas),
            np.where(constant, plain.exponents, multipliers.exponents),
        )
        return Accumulators(
            np.where(constant[:, None, None, None], 0, self.filters),
            np.where(constant, (outputs - self.stage.zero_point) * 256, self.biases),
            replace(self.stage, multipliers=restated, fractions=np.where(constant, 0, self.stage.fractions)),
            np.where(constant, 0, self.lowest),
            np.where(constant, 0, self.highest),
        )


def ungrouped(filters: Array, depth: int) -> Array:
    """A grouped convolution's filters as an ordinary one's, with zeros for the inputs of the other groups."""
    channels, *_, own = filters.shape
    is_own = np.arange(depth) // own == np.arange(channels)[:, None] * (depth // own) // channels
    spread: Array = np.tile(filters, depth // own) * is_own[:, None, None]
    return spread
