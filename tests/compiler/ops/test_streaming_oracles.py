"""The recurrent, signal and detection operators, from a file through the reference, against their oracles."""

from dataclasses import replace

import numpy as np
import pytest

import microkiln
from microkiln.compiler.reference import Reference
from tests.compiler.backends.test_kernels import SEEDS
from tests.support.environment import needs_litert, needs_tflite_micro
from tests.support.oracle import litert_outputs, micro_outputs
from tests.support.streaming_files import FORMS, assert_agrees, constant, file_of, random_layers, samples_of

pytestmark = [needs_litert, needs_tflite_micro]

# tflite-micro refuses these, but for several classes to a box, which it writes to the wrong slots.
ONLY_LITERT = ("coupled", "uint8", "wide")


def by_reference(content, samples):
    return map(Reference(microkiln.load(content)).evaluate, samples)


def answers(program, layer):
    samples = [list(map(np.asarray, inputs)) for inputs in zip(*samples_of([layer]), strict=True)]
    return [layer.defined(index, outputs) for index, outputs in enumerate(program(file_of([layer]), samples))]


def assert_equal_to(oracle, layer, twin=None):
    pairs = zip(answers(by_reference, layer), answers(oracle, twin or layer), strict=True)
    for index, (found, wanted) in enumerate(pairs):
        assert_agrees(found, wanted, layer, index)


@pytest.mark.parametrize("form", [form for form in FORMS if "hybrid" not in form])
def test_random_layers(form):
    oracle = litert_outputs if any(word in form for word in ONLY_LITERT) else micro_outputs
    for layer in random_layers(form, 6 * len(SEEDS), seed=1):
        assert_equal_to(oracle, layer)


@pytest.mark.parametrize("form", ["hybrid_lstm", "hybrid_svdf"])
def test_a_hybrid_layer_is_the_float_one_of_its_weights(form):
    """LiteRT rounds the vectors to int8 too, so it agrees only to within that noise."""
    for layer in random_layers(form, 6 * len(SEEDS), seed=1):
        inputs = [
            constant(each.values * np.float32(each.scale)) if each.type.dtype == "int8" else each
            for each in layer.operator.inputs
        ]
        assert_equal_to(micro_outputs, layer, replace(layer, operator=replace(layer.operator, inputs=inputs)))
        np.testing.assert_allclose(answers(by_reference, layer), answers(litert_outputs, layer), rtol=0, atol=0.03)


@pytest.mark.parametrize("form", ["lstm-int8-int8", "svdf-int8-int8"])
def test_sums_that_could_overflow_are_refused(form):
    (layer,) = random_layers(form, 1, seed=1)
    data, *others = layer.operator.inputs
    wide = replace(data, type=replace(data.type, shape=(*data.shape[:-1], 2**16)))
    count = 4 if "lstm" in form else 1
    weights = [constant(np.ones((each.shape[0], 2**16), np.int8), each.scale) for each in others[:count]]
    operator = replace(layer.operator, inputs=[wide, *weights, *others[count:]])
    with pytest.raises(microkiln.MicrokilnError, match="its accumulators could overflow 32 bits"):
        microkiln.load(file_of([replace(layer, operator=operator, samples={wide: None})]))
