"""The GEMM for int16 inputs. A tile is one pixel by four channels."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from microkiln.compiler.backends.shared.words import stream_of
from microkiln.compiler.interface.kernel import Function
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.ops.convolution import Weighted
from microkiln.compiler.ops.quantized import OutputStage
from microkiln.templates import Template

_LANES = 4  # the channels of a tile
_STEP = 8  # inputs in a vector


@dataclass(frozen=True)
class _Gemm(Template):
    path = "kernels/helium/multiply_int16.S.j2"
    depth: int
    pitch: int
    channels: int
    is_wide: bool  # whether the accumulators have 64 bits
    scaling_bytes: int  # the size of a mantissa, and of a shift, for 64-bit accumulators
    low: int
    high: int


def int16_gemm(node: Node, filters: Array, pitch: int) -> tuple[Function, Array]:
    """Returns the GEMM and its stream. `filters` is [channel, input], and the columns lie `pitch` bytes apart."""
    assert isinstance(node.op, Weighted)
    stage, (channels, depth) = node.op.output_stage(node), filters.shape
    template = _Gemm(depth, pitch, channels, stage.is_wide, _scaling_bytes(stage), stage.low, stage.high)
    return Function.of("multiply", template), stream_of(_pack(filters, node.inputs[2].values.ravel(), stage))


def _scaling_bytes(stage: OutputStage) -> int:
    return 4 if stage.is_nearest else 2


def _pack(filters: Array, biases: Array, stage: OutputStage) -> Iterator[Array]:
    """The layout "helium-gemm-int16". The last channel stands in for any that the last tile lacks.

    For each tile: four int64 biases; eight int8 weights of each channel for each step; and the epilogue's parameters.
    With 64-bit accumulators those are each channel's mantissa and shift, of `_scaling_bytes` each. Otherwise they are
    four int8 left shifts, four int32 mantissas and four negated int8 right shifts.
    """
    channels, multipliers = len(filters), stage.multipliers
    steps = np.pad(filters, ((0, 0), (0, -filters.shape[1] % _STEP))).reshape(channels, -1, _STEP)
    for first in range(0, channels, _LANES):
        lanes = np.minimum(first + np.arange(_LANES), channels - 1)
        yield from (biases[lanes].astype("<i8"), steps[lanes].swapaxes(0, 1).astype(np.int8))
        if stage.is_wide:
            yield np.stack([stage.mantissas, stage.shifts], 1)[lanes].astype(f"<u{_scaling_bytes(stage)}")
        else:
            yield multipliers.left_shifts[lanes].astype(np.int8)
            yield multipliers.mantissas[lanes].astype("<i4")
            yield (-multipliers.right_shifts[lanes]).astype(np.int8)
