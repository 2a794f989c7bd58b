"""Seeded damage to small models of every kind."""

from itertools import islice

import pytest

from tests.support import tflite_damage
from tests.support.environment import CASES, needs_host_gcc, needs_litert, needs_tflite_micro
from tests.support.mutation import RUNS, mutated, survives
from tests.support.readers import BOARDS

FILES = [path for path in sorted(CASES.glob("*.tflite")) if path.stat().st_size < 16_000]


@pytest.mark.parametrize("board", ["mps2-an386", "corstone-300"])
def test_damaged_bytes_are_refused_or_compile(board):
    compiled = [survives(mutated(FILES[seed % len(FILES)].read_bytes(), seed), board) for seed in range(90)]
    assert 5 < sum(compiled) < 85


@needs_litert
@needs_tflite_micro
@pytest.mark.filterwarnings("ignore:Compression of tensor")
def test_damaged_tables_are_refused_or_compile(tmp_path):
    examples = enumerate(tflite_damage.examples(tmp_path, step=8))
    compiled = [survives(tflite_damage.damaged(each, n), BOARDS[n % len(BOARDS)]) for n, each in examples]
    assert 0.1 < sum(compiled) / len(compiled) < 0.9


def test_damaged_onnx_messages_are_refused_or_compile(tmp_path):
    from tests.support import onnx_damage

    examples = enumerate(islice(onnx_damage.examples(tmp_path), 0, None, 2))
    compiled = [survives(onnx_damage.damaged(each, n)) for n, each in examples]
    assert 0.1 < sum(compiled) / len(compiled) < 0.9


@needs_host_gcc
def test_what_compiles_stays_in_its_memory_and_is_right():
    before = len(RUNS)
    for number, path in enumerate(FILES[::2]):
        survives(mutated(path.read_bytes(), 1000 + number), run=True)
    assert len(RUNS) > before + 1
