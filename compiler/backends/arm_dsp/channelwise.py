"""What the depthwise kernels share. Weights are 16-bit here, so each channel can have its own gain (left shift)."""

from dataclasses import dataclass

import numpy as np

from microkiln.compiler.backends.arm_dsp import requantize
from microkiln.compiler.backends.arm_dsp.layer import WeightedLayer
from microkiln.compiler.backends.arm_dsp.requantize import DspRequantization
from microkiln.compiler.ir.tensor import Array


@dataclass(frozen=True)
class Channelwise(WeightedLayer):
    def fitting_gains(self) -> tuple[Array, int]:
        """Gains that even out the channels' scales, so that one shift serves all, and that shift."""
        acc = self.acc
        own_shifts = -acc.stage.multipliers.exponents - 1
        room = 30 - np.frexp(np.maximum(-acc.lowest, acc.highest))[1]
        most = np.clip(room, 0, 7 if self.dtype == "uint8" else 8)  # uint8 weights less their zero point have nine bits
        shift = int((own_shifts + most)[acc.varies].min(initial=requantize.MAX_SHIFT))
        return np.clip(shift - own_shifts, 0, most), shift

    def prepare(self) -> tuple[Array, int, DspRequantization]:
        """Returns the weights as [channel, row, column], the gain for the epilogue to undo, and the requantisation."""
        acc, (gains, shift) = self.acc, self.fitting_gains()
        weights, none = acc.filters[..., 0], np.zeros_like(gains)
        if acc.stage.rounding != "twice" and (requantization := requantize.single(acc, none)):
            return weights, 0, requantization
        if requantization := requantize.fitted(acc, gains, shift):
            return weights << gains[:, None, None], 0, requantization
        if requantization := requantize.shifted(acc, np.ones_like(gains)):
            return weights << 1, 1, requantization
        requantization = requantize.wide(acc, none)
        assert requantization is not None
        return weights, 0, requantization
