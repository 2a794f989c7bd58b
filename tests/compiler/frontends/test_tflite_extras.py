"""Operators that the converter writes and tflite-micro lacks, against LiteRT."""

import numpy as np
import pytest

import microkiln
from microkiln.compiler.numerics.noise import seeded_inputs
from microkiln.errors import Refusal
from tests.support.checks import assert_matches_reference
from tests.support.environment import needs_litert
from tests.support.oracle import litert_outputs
from tests.support.subgraphs import Model
from tests.support.unusual_files import one_hot_and_sign, parts_of_a_spectrum, spectra, top_k

pytestmark = needs_litert


def assert_agrees(model, tolerance=0):
    """On small whole numbers, so that there are ties and zeros."""
    graph = microkiln.load(content := model.content())
    generator = np.random.default_rng(0)
    inputs = [generator.integers(-4, 7, each.shape).astype(each.dtype) for each in seeded_inputs(graph, 4, 0)]
    expected = [np.stack(each) for each in zip(*litert_outputs(content, zip(*inputs, strict=True)), strict=True)]
    assert microkiln.run(graph, "host", inputs, expect=expected, tolerance=tolerance).match
    return graph, inputs


def test_top_k():
    graph, inputs = assert_agrees(top_k())
    inputs[0][inputs[0] > 0] = np.nan
    assert_matches_reference(graph, "mps2-an386", inputs=inputs)


def test_one_hot_and_sign():
    assert_agrees(one_hot_and_sign())


def test_the_parts_of_a_spectrum():
    assert_agrees(parts_of_a_spectrum(), 1e-4)


def test_a_complex_output_is_refused():
    main = (model := Model()).subgraph()
    main.outputs(spectra(main, 16))
    with pytest.raises(Refusal, match=r"is complex64\[3,9\], which is not supported"):
        microkiln.load(model.content())


def test_seeded_tokens_stay_inside_an_embedding_as_keras_writes_it():
    main, tokens = (model := Model()).subgraph(), ("int32", (6,))
    given = main.input(*tokens)
    is_negative = main.add("LESS", [given, main.constant(0, "int32")], ("bool", (6,)))
    wrapped = main.add("ADD", [given, main.constant(9, "int32")], tokens)
    operands = [main.constant(np.eye(9), "float32"), main.add("SELECT_V2", [is_negative, wrapped, given], tokens)]
    main.outputs(main.add("GATHER", operands, ("float32", (6, 9))))
    assert microkiln.run(model.content(), "host").match
