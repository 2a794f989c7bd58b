"""`run` loses none of a user's files. test_protection.py has the rules themselves."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from microkiln.cli.main import main
from microkiln.compiler.frontends.text import parse_graph
from microkiln.workflows.checking.reproduction import Reproducer
from microkiln.workflows.files.saving import save
from tests.support.environment import EXAMPLE
from tests.support.projects import contents


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--input d.npz --output ./d.npz", "would replace the input d.npz"),
        ("--expect d.npz --output d.npz", "would replace the expected output"),
        ("--truth d.npz --dump-layers d.npz", "would replace the truth"),
        ("--labels labels.txt --dump-offloads labels.txt", "would replace the labels"),
        ("--report board.toml", "would replace the board file"),
        ("--input . --output new.npz", "would be read as a sample"),
        ("--reproduction .", "would replace the model operator.tflite"),
    ],
)
def test_an_input_is_not_replaced(options, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copy(EXAMPLE, "operator.tflite")
    np.savez("d.npz", input_0=np.zeros(1))
    save("labels.txt", "zero")
    save("board.toml", 'extends = "mps2-an386"')
    before = contents(Path())
    assert main(["run", "operator.tflite", "--board", "board.toml", *options.split()]) == 2
    assert message in capsys.readouterr().err
    assert contents(Path()) == before


def test_reproductions_in_the_cache_push_out_only_their_own_kind(tmp_path, monkeypatch):
    monkeypatch.setenv("MICROKILN_CACHE_DIR", str(tmp_path))
    save(mine := tmp_path / "reproductions" / "bug" / "notes.txt", "mine")
    graph = parse_graph("input %x: float32[1]\n%y: float32[1] = NEG(%x)\noutput %y")
    for values in np.arange(22, dtype=np.float32)[:, None]:
        Reproducer("host", {"reproduction": None}).save(graph, [values], [-values])
    assert (mine.exists(), len(list(tmp_path.rglob("operator.npz")))) == (True, 20)
