"""The fitted line against the reference's arithmetic, for every accumulator that a channel can reach."""

import itertools

import numpy as np
import pytest

from microkiln.compiler.backends.arm_dsp import requantize
from microkiln.compiler.backends.shared.accumulators import Accumulators
from microkiln.compiler.backends.shared.line_fit import finest_shift, first_hit
from tests.support.random_graphs import Random


def test_first_hit_is_the_least_solution():
    for modulus, step, start, width in itertools.product([1, 2, 12, 16, 17], range(18), range(18), range(5)):
        hits = (n for n in range(modulus + 1) if (start + n * step) % modulus <= width)
        assert first_hit(step, start, modulus, width) == next(hits, None)


@pytest.mark.parametrize("gain", [0, 8])
@pytest.mark.parametrize("style", ["usual", "tensor", "ties", "dead", "spread"])
def test_a_fitted_line_is_exact_for_every_accumulator(style, gain):
    random, fits = Random(gain), 0
    for _ in range(12):
        node = random.dense(depth=6, channels=4, activation=random.pick("relu", "relu6"), style=style)
        acc, gains = Accumulators.of(node), np.full(4, gain)
        shift = finest_shift(acc, 14)
        if (fitted := requantize.fitted(acc, gains, shift, extra_shifts=gains)) is None:
            continue
        fits += 1
        reachable = np.minimum(acc.lowest + np.arange((acc.highest - acc.lowest).max() + 1)[:, None], acc.highest)
        accumulators = fitted.starts + (reachable << gain)
        assert np.abs(accumulators).max() < 2**31
        slopes, addends = fitted.parameters.T
        found = ((accumulators * slopes + 2**31 >> 32) + addends >> shift + gain).clip(acc.stage.low, acc.stage.high)
        np.testing.assert_array_equal(found, acc.stage.apply(reachable + acc.biases))
    assert fits >= (4 if style == "spread" else 10)
