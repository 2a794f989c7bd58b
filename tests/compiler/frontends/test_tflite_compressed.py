"""Weights that tflite-micro's own tool has compressed."""

import numpy as np
import pytest

import microkiln
from microkiln.compiler.numerics.noise import seeded_inputs
from microkiln.compiler.reference import evaluate
from microkiln.errors import Refusal
from tests.support.environment import needs_litert, needs_tflite_micro
from tests.support.oracle import micro_outputs
from tests.support.unusual_files import compressed

pytestmark = [needs_litert, needs_tflite_micro, pytest.mark.filterwarnings("ignore:Compression of tensor")]


@pytest.mark.parametrize(
    ("dtype", "bits", "axis"), [("int8", 4, None), ("int8", 3, 0), ("int16", 5, 2), ("float32", 1, 0), ("int8", 7, 2)]
)
def test_they_are_unpacked(dtype, bits, axis):
    weights = np.random.default_rng(bits).integers(0, 2**bits, (3, 9, 5))
    if axis is not None:
        weights -= np.indices(weights.shape)[axis] * 20
    graph = microkiln.load(content := compressed(weights.astype(dtype), bits, axis))
    inputs = [each[0] for each in seeded_inputs(graph, 1, 0)]
    (found,) = evaluate(graph, inputs)
    np.testing.assert_array_equal(found[:3], weights)
    if axis is None:  # tflite-micro takes a table for each scale, whatever the file says
        np.testing.assert_array_equal(found, next(micro_outputs(content, [inputs]))[0])


@pytest.mark.parametrize(
    ("header", "reason"),
    [
        ([1, 1, 0, 0, 1, 0xF2, 4], "only compression by look-up tables"),
        ([0, 1, 0, 0, 1, 0xF2, 3], "an index of it is outside its tables"),
        ([0, 1, 0, 0, 1, 0xF7, 4], "it has too few indices"),
    ],
)
def test_another_method_or_a_damaged_header_is_refused(header, reason):
    content = compressed(np.arange(64, dtype=np.int8).reshape(8, 8) % 4, 2, None)
    with pytest.raises(Refusal, match=reason):
        microkiln.load(content.replace(bytes([0, 1, 0, 0, 1, 0xF2, 4]), bytes(header)))
