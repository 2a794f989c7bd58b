"""The float matrix product: a block of pixels by channels is summed in the FPU's registers."""

from dataclasses import dataclass

import numpy as np

from microkiln.compiler.backends.shared.arm.rows import MatrixProduct, Spacing
from microkiln.compiler.backends.shared.loops import Unrolling, even_share
from microkiln.compiler.backends.shared.words import WORD, bound_bits
from microkiln.compiler.interface.cost import Budget
from microkiln.compiler.interface.kernel import Function
from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.ops.quantized import Activation
from microkiln.templates import Template

REACH = 1020  # of VLDR's offset
SAVED_WORDS = 16  # of the FPU's registers that a function has to keep
_LANES = 4  # channels at a time. The last of them may overlap those before
_LOOP_BYTES = 1000
_STEP_REACH = REACH - 16 * WORD  # which leaves room for the offsets of a step's channels


@dataclass(frozen=True)
class WeightStrides:
    """In bytes, from one weight to that of the next channel, and to that of the next input."""

    channel: int
    input: int


@dataclass(frozen=True)
class Sizes:
    inputs: int
    channels: int
    spacing: Spacing
    width: int  # calls are for whole rows of so many pixels
    together: int  # and for at most so many pixels

    @property
    def pixels(self) -> int:
        """Five are a little faster than four, unless they leave more over."""
        if self.together <= 5:
            return self.together
        return min(5, 4, key=lambda size: (self.together % size) / self.together + 1 / size**2)

    @property
    def pixel_counts(self) -> tuple[int, ...]:
        """A row's remainder gets a block of its own, and whatever else is left goes one by one."""
        rest = self.width % self.pixels if self.width > 1 else self.together % self.pixels
        others = (rest, 1) if self.together > self.width and self.width % self.pixels else (rest,)
        return tuple(count for count in dict.fromkeys((self.pixels, *others)) if count)


@dataclass(frozen=True)
class _Multiply(Template):
    path = "kernels/arm_fpu/multiply.S.j2"
    shape: Sizes
    lanes: int
    layout: WeightStrides
    is_stream: bool  # whether each group's biases and weights follow the last's; else the biases are a fifth argument
    unrolling: Unrolling
    bounds: tuple[int | None, ...]


def by_constants(shape: Sizes, weights: Array, biases: Array, activation: Activation, budget: Budget) -> MatrixProduct:
    lanes = even_share(shape.channels, 2 * _LANES if shape.pixels == 1 else _LANES)
    firsts = np.minimum(np.arange(0, shape.channels, lanes), shape.channels - lanes)
    groups = np.column_stack([biases, weights])[firsts[:, None] + np.arange(lanes)]
    stream = groups.swapaxes(1, 2).astype(np.float32).ravel().view(np.uint32)
    function = _function(shape, lanes, WeightStrides(WORD, WORD * lanes), activation, budget, is_stream=True)
    return MatrixProduct(function, stream, shape.pixels, SAVED_WORDS)


def by_tensor(shape: Sizes, layout: WeightStrides, activation: Activation, budget: Budget) -> Function:
    """Of (input, weights, output, pixels, biases)."""
    return _function(shape, even_share(shape.channels, _LANES), layout, activation, budget, is_stream=False)


def _function(
    shape: Sizes, lanes: int, layout: WeightStrides, activation: Activation, budget: Budget, *, is_stream: bool
) -> Function:
    steps = budget.unrolled(_LOOP_BYTES // (WORD * (shape.pixels + lanes + 2 * shape.pixels * lanes)))
    # The head and the body each start from pointers of their own, and a step must be within reach of those.
    if layout.input <= _STEP_REACH:
        unrolling = Unrolling.of(shape.inputs, max(2, min(steps, _STEP_REACH // layout.input + 1)))
    else:
        unrolling = Unrolling(1, 1, shape.inputs - 1)
    return Function.of("multiply", _Multiply(shape, lanes, layout, is_stream, unrolling, bound_bits(activation)))
