"""Whole models against answers that other programs gave."""

import csv
import json
import subprocess
import sys

import numpy as np
import pytest

import microkiln
from tests.support.checks import assert_some_channels_of
from tests.support.environment import (
    ARM_TOOLCHAINS,
    BENCHMARK_MODELS,
    CASES,
    EXAMPLE,
    SHARED,
    needs_arm_gcc,
    needs_host_gcc,
    needs_shared,
    needs_tflite_micro,
)
from tests.support.oracle import operator_outputs


def manifest(folder):
    path = folder / "manifest.tsv"
    rows = csv.DictReader(path.read_text().splitlines(), delimiter="\t") if path.exists() else []
    return {row["file"]: float(row["tolerance"]) for row in rows if row["dtype"] != "vela"}


TOLERANCES = manifest(CASES) | manifest(SHARED / "models")
PUBLIC_MODELS = [name for name in manifest(SHARED / "models") if name.removesuffix(".tflite") not in BENCHMARK_MODELS]
BUILDS = [
    ("host", "zig"),
    ("mps2-an386", "zig"),
    pytest.param("host", "gcc", marks=needs_host_gcc),
    pytest.param("mps2-an386", "gcc", marks=needs_arm_gcc),
]


def assert_gives_its_answers(path, board, samples=None, **options):
    answers = np.load(path.with_suffix(".npz"))
    result = microkiln.run(path, board, path.with_suffix(".npz"), samples=samples, **options)
    assert result.match
    assert len(result.outputs) == sum(key.startswith("output") for key in answers)
    for index, found in enumerate(result.outputs):
        expected = answers[f"output_{index}"][:samples]
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(found.astype(float), expected.astype(float), rtol=0, atol=TOLERANCES[path.name])


@pytest.mark.parametrize("board", ["host", "mps2-an386", "corstone-300"])
@pytest.mark.parametrize("name", manifest(CASES))
def test_cases(name, board):
    assert_gives_its_answers(CASES / name, board)


@needs_shared
@pytest.mark.parametrize("name", PUBLIC_MODELS)
def test_public_models(name):
    """Where the reference is slow, two samples stand for all."""
    graph = microkiln.load(SHARED / "models" / name)
    is_large = len(graph.nodes) > 100 or sum(node.op.macs(node) for node in graph.nodes) > 10**7
    count = len(np.load((SHARED / "models" / name).with_suffix(".npz"))["input_0"])
    assert_gives_its_answers(SHARED / "models" / name, "host", min(count, 2) if is_large and not graph.states else None)


@needs_shared
@pytest.mark.parametrize(("board", "toolchain"), BUILDS)
@pytest.mark.parametrize("name", BENCHMARK_MODELS)
def test_benchmark_models(name, board, toolchain):
    assert_gives_its_answers(SHARED / "models" / f"{name}.tflite", board, toolchain=toolchain)


@needs_shared
@needs_tflite_micro
@pytest.mark.parametrize("board", ["host", "mps2-an386"])
@pytest.mark.parametrize("name", BENCHMARK_MODELS)
def test_every_captured_layer_equals_tflite_micro(name, board):
    path = SHARED / "models" / f"{name}.tflite"
    inputs = np.load(path.with_suffix(".npz"))["input_0"][[0, -1]]
    result = microkiln.run(path, board, inputs, capture=True)
    expected = [
        np.stack(values) for values in zip(*(operator_outputs(path.read_bytes(), [x]) for x in inputs), strict=True)
    ]
    for layer, found, whole in zip(result.layers, result.layer_outputs, expected, strict=True):
        assert found.shape == whole.shape or name == "vww_96_int8"  # which has dead channels
        assert_some_channels_of(found, whole, str(layer))


@needs_shared
@needs_arm_gcc
@pytest.mark.parametrize("name", ["kws_ref_model", "micro_speech_quantized"])
def test_our_figures_are_the_meters(name, monkeypatch):
    path = SHARED / "models" / f"{name}.tflite"
    monkeypatch.setenv("MICROKILN", f"'{sys.executable}' -m microkiln")
    printed = subprocess.check_output([sys.executable, SHARED / "bench" / "meter.py", "m4", path, "--json"])
    meter = json.loads(printed)["models"][path.name]
    ours = microkiln.run(path, "mps2-an386", path.with_suffix(".npz"), samples=1, toolchain="gcc")
    assert ours.instructions == pytest.approx(meter["instructions"], rel=0.01)
    assert ours.cycles["total"] == pytest.approx(meter["cycles"], rel=0.01)
    assert ours.ram["total"] == pytest.approx(meter["ram"], rel=0.01)
    assert ours.flash["total"] == pytest.approx(meter["flash"], rel=0.01)


@pytest.mark.parametrize("toolchain", ARM_TOOLCHAINS)
def test_the_example_reads_digits(toolchain):
    samples = EXAMPLE.with_suffix(".npz")
    result = microkiln.run(EXAMPLE, "mps2-an386", samples, toolchain=toolchain)
    assert result.match
    assert (result.outputs[0][:, 0].argmax(1) == np.load(samples)["labels"]).sum() == 197
