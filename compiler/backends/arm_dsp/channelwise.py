"""What the depthwise kernels share. Weights are 16-bit here, so each channel can have the gain that suits it."""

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
        sums = self.sums
        own_shifts = -sums.stage.multipliers.exponents - 1
        room = 30 - np.frexp(np.maximum(-sums.lowest, sums.highest))[1]
        most = np.clip(room, 0, 7 if self.dtype == "uint8" else 8)  # uint8 weights less their zero point have nine bits
        shift = int((own_shifts + most)[sums.varies].min(initial=requantize.MAX_SHIFT))
        return np.clip(shift - own_shifts, 0, most), shift

    def plan(self) -> tuple[Array, int, DspRequantization]:
        """The weights by channel, row and column, the gain that is left to shift out, and how to requantise."""
        sums, (gains, shift) = self.sums, self.fitting_gains()
        weights, none = sums.filters[..., 0], np.zeros_like(gains)
        if sums.stage.rounding != "twice" and (plan := requantize.single(sums, none)):
            return weights, 0, plan
        if plan := requantize.fitted(sums, gains, shift):
            return weights << gains[:, None, None], 0, plan
        if plan := requantize.shifted(sums, np.ones_like(gains)):
            return weights << 1, 1, plan
        plan = requantize.wide(sums, none)
        assert plan is not None
        return weights, 0, plan
