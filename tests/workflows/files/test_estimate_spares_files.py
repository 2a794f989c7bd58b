"""`estimate` loses none of a user's files. test_protection.py has the rules themselves."""

import shutil
from pathlib import Path

import pytest

from microkiln.cli.main import main
from tests.support.environment import EXAMPLE
from tests.support.projects import contents


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--report a.tflite", "would replace a model"),
        ("--board board.toml --dump-offloads board.toml", "would replace the board file"),
        ("--report out --dump-offloads out", "is also the file of --report"),
        ("--npu all --dump-offloads out", "with several NPUs"),
    ],
)
def test_nothing_is_replaced(options, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copy(EXAMPLE, "a.tflite")
    Path("board.toml").write_text('extends = "corstone-300"')
    before = contents(Path())
    assert main(["estimate", "a.tflite", *options.split()]) == 2
    assert message in capsys.readouterr().err
    assert contents(Path()) == before
