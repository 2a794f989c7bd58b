"""The order in which one core consumes its weights."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from microkiln.boards.ethos_u.configs import NpuConfig
from microkiln.boards.ethos_u.geometry import ceil_div, round_up
from microkiln.boards.ethos_u.operations import KernelOp, Kind
from microkiln.boards.ethos_u.shram import SUB_KERNEL

INPUT_GROUP = 8
PADDING = -1


@dataclass(frozen=True)
class WeightOrder:
    """All that the order depends on."""

    shape: tuple[int, int, int, int]  # output channels, rows, columns, input channels
    sub_kernel: tuple[int, int]
    block_depth: int
    micro_block_depth: int
    depthwise: bool
    part_kernel_first: bool
    wide_input: bool

    @staticmethod
    def of(config: NpuConfig, kernel: KernelOp, core: int = 0) -> "WeightOrder":
        """With two cores, the first has the even output channels and the second the odd ones."""
        y, x, depthwise = kernel.window.y, kernel.window.x, kernel.kind is Kind.DEPTHWISE
        channels = ceil_div(kernel.ofm.shape.depth - core, kernel.cores)
        return WeightOrder(
            shape=(channels, y.taps, x.taps, 1 if depthwise else kernel.ifm.shape.depth),
            sub_kernel=(SUB_KERNEL // y.dilation, SUB_KERNEL // x.dilation),
            block_depth=ceil_div(kernel.block.depth, kernel.cores),
            micro_block_depth=config.micro_block.depth,
            depthwise=depthwise,
            part_kernel_first=kernel.part_kernel_first and not depthwise,
            wide_input=kernel.ifm.element_bytes == 2,
        )

    def indices(self) -> NDArray[np.int64]:
        """For each place in the stream, a flat index into an array of `shape`, or `PADDING` where a zero goes."""
        outputs, height, width, inputs = self.shape
        rows, columns = self.sub_kernel
        input_block = 16 if self.part_kernel_first or self.wide_input else 32
        taps = np.arange(height * width).reshape(height, width)
        sub_kernels = [
            self._padded(taps[y : y + rows, x : x + columns].ravel())
            for y, x in product(range(0, height, rows), range(0, width, columns))
        ]
        pieces = product(range(0, outputs, self.block_depth), range(0, inputs, input_block), sub_kernels)
        return np.concatenate([self._piece(output, first, input_block, taps) for output, first, taps in pieces])

    def _padded(self, taps: NDArray[np.int64]) -> NDArray[np.int64]:
        step = 4 if self.depthwise else (2 if self.wide_input else 4) if self.part_kernel_first else 1
        return np.concatenate([taps, np.full(-taps.size % step, PADDING)])

    def _piece(
        self, first_output: int, first_input: int, input_block: int, taps: NDArray[np.int64]
    ) -> NDArray[np.int64]:
        """One sub-kernel of one input block of one output block."""
        outputs, height, width, inputs = self.shape
        output_count = round_up(min(self.block_depth, outputs - first_output), self.micro_block_depth)
        if self.part_kernel_first:
            input_block = round_up(min(input_block, inputs - first_input), INPUT_GROUP)
        input_count, group = (1, 1) if self.depthwise else (input_block, INPUT_GROUP)

        # Axes: output micro-block, tap, input group, output channel, input channel.
        output = first_output + np.arange(output_count).reshape(-1, 1, 1, self.micro_block_depth, 1)
        tap = taps.reshape(1, -1, 1, 1, 1)
        channel = first_input + np.arange(input_count).reshape(1, 1, -1, 1, group)
        real = (output < outputs) & (tap != PADDING) & (channel < inputs)
        index = np.where(real, (output * height * width + tap) * inputs + channel, PADDING)
        return (np.moveaxis(index, 2, 0) if self.part_kernel_first else index).ravel()
