"""The samples of a model that was given none."""

from itertools import islice

import numpy as np
import pytest

import microkiln
from microkiln.compiler.numerics.default_samples import default_count, default_samples
from microkiln.compiler.reference import evaluate
from tests.support.environment import BENCHMARK_MODELS, EXAMPLE, SHARED, needs_shared


def outputs(graph, count=3, seed=0):
    return [evaluate(graph, inputs)[0] for inputs in islice(default_samples(graph, seed), count)]


@pytest.mark.parametrize(
    "model",
    [EXAMPLE, *(pytest.param(SHARED / "models" / f"{name}.tflite", marks=needs_shared) for name in BENCHMARK_MODELS)],
    ids=lambda path: path.stem,
)
def test_their_outputs_differ_and_are_unsaturated(model):
    found = outputs(microkiln.load(model))
    assert len({each.tobytes() for each in found}) == 3
    assert all(((each > -128) & (each < 127)).any() for each in found)


@pytest.mark.parametrize(
    "steps",
    [
        "%y: float32[32] = LOG(%x)",
        "%n: float32[32] = NEG(%x)\n%y: float32[32] = SQRT(%n)",
        "%a: float32[32] = EXP(%x)\n%b: float32[32] = EXP(%a)\n%c: float32[32] = EXP(%b)\n%y: float32[32] = EXP(%c)",
    ],
    ids=["positive", "negative", "small"],
)
def test_they_are_finite_in_a_narrow_domain(steps):
    assert np.isfinite(outputs(microkiln.parse_graph(f"input %x: float32[32]\n{steps}\noutput %y"))).all()


def test_the_seed_alone_chooses_them():
    graph = microkiln.load(EXAMPLE)
    np.testing.assert_equal(outputs(graph, 5)[:3], outputs(graph))
    assert not np.array_equal(outputs(graph, seed=1), outputs(graph))
    assert len({inputs[0].tobytes() for inputs in islice(default_samples(graph, 0), 20)}) == 20


@needs_shared
def test_a_streaming_model_gets_enough_to_fill_its_state():
    graph = microkiln.load(SHARED / "models" / "mww_v2_okay_nabu.tflite")
    assert default_count(graph, default_samples(graph, 0)) >= max(state.before.shape[1] for state in graph.states)
