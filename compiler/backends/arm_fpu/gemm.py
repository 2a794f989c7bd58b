"""The float GEMM: a tile of pixels by channels is accumulated in the FPU's registers."""

from dataclasses import dataclass

import numpy as np

from microkiln.compiler.backends.shared.arm.rows import Gemm, Spacing
from microkiln.compiler.backends.shared.loops import Unrolling, even_share
from microkiln.compiler.backends.shared.words import WORD, bound_bits
from microkiln.compiler.interface.cost import Budget
from microkiln.compiler.interface.kernel import Function
from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.ops.quantized import Activation
from microkiln.templates import Template

REACH = 1020  # VLDR's largest offset
SAVED_WORDS = 16  # a function has to save this many of the FPU's registers
_LANES = 4  # the channels of a tile
_LOOP_BYTES = 1000
_STEP_REACH = REACH - 16 * WORD  # leaves room for the offsets of a step's channels


@dataclass(frozen=True)
class WeightStrides:
    """The distances in bytes from one weight to that of the next channel, and to that of the next input."""

    channel: int
    input: int


@dataclass(frozen=True)
class GemmShape:
    inputs: int
    channels: int
    spacing: Spacing
    width: int  # the pixels of a row; every call is for whole rows
    together: int  # the most pixels that one call gets

    @property
    def pixels(self) -> int:
        """How many pixels a tile has. Five are a little faster than four, unless they leave a larger remainder."""
        if self.together <= 5:
            return self.together
        return min(5, 4, key=lambda size: (self.together % size) / self.together + 1 / size**2)

    @property
    def pixel_counts(self) -> tuple[int, ...]:
        """The sizes of tile to generate. A row's remainder gets its own, and any other pixels go one by one."""
        rest = self.width % self.pixels if self.width > 1 else self.together % self.pixels
        others = (rest, 1) if self.together > self.width and self.width % self.pixels else (rest,)
        return tuple(count for count in dict.fromkeys((self.pixels, *others)) if count)


@dataclass(frozen=True)
class _Gemm(Template):
    path = "kernels/arm_fpu/multiply.S.j2"
    shape: GemmShape
    lanes: int
    layout: WeightStrides
    is_stream: bool  # whether it reads a packed stream, or a tensor of weights and an array of biases
    unrolling: Unrolling
    bounds: tuple[int | None, ...]


def by_constants(shape: GemmShape, weights: Array, biases: Array, activation: Activation, budget: Budget) -> Gemm:
    lanes = even_share(shape.channels, 2 * _LANES if shape.pixels == 1 else _LANES)
    function = _function(shape, lanes, WeightStrides(WORD, WORD * lanes), activation, budget, is_stream=True)
    return Gemm(function, _pack(weights, biases, lanes), shape.pixels, SAVED_WORDS)


def _pack(weights: Array, biases: Array, lanes: int) -> Array:
    """The layout "fpu-gemm".

    For each tile of `lanes` channels: their biases, then their weights for each input in turn. The last tile may
    overlap the one before.
    """
    firsts = np.minimum(np.arange(0, len(weights), lanes), len(weights) - lanes)
    tiles = np.column_stack([biases, weights])[firsts[:, None] + np.arange(lanes)]
    return tiles.swapaxes(1, 2).astype(np.float32).ravel().view(np.uint32)


def by_tensor(shape: GemmShape, layout: WeightStrides, activation: Activation, budget: Budget) -> Function:
    """A GEMM on weights that are computed. Its arguments are (input, weights, output, pixels, biases)."""
    return _function(shape, even_share(shape.channels, _LANES), layout, activation, budget, is_stream=False)


def _function(
    shape: GemmShape, lanes: int, layout: WeightStrides, activation: Activation, budget: Budget, *, is_stream: bool
) -> Function:
    steps = budget.unrolled(_LOOP_BYTES // (WORD * (shape.pixels + lanes + 2 * shape.pixels * lanes)))
    # The head and the body each start from pointers of their own, and a step must be within reach of those.
    if layout.input <= _STEP_REACH:
        unrolling = Unrolling.of(shape.inputs, max(2, min(steps, _STEP_REACH // layout.input + 1)))
    else:
        unrolling = Unrolling(1, 1, shape.inputs - 1)
    return Function.of("multiply", _Gemm(shape, lanes, layout, is_stream, unrolling, bound_bits(activation)))
