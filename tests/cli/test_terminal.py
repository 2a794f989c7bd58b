"""No name from a file starts a line, or steers a terminal or a CI service."""

import json
import re

import numpy as np
import pytest

from microkiln import Port, Tensor, TensorType
from microkiln.cli.main import main
from microkiln.compiler.project.tflite.flatbuffer import FileOperator, serialize
from microkiln.errors import Refusal, printable
from tests.support.environment import CASES

FORGERY = "::error::x\nVerdict  PASS\u2028::stop-commands::x ##[error]x ##vso[task.complete] \u202e[bold]:fire:\x1b[2J"
MODEL = CASES / "dense_no_bias.tflite"


def assert_inert(text):
    assert "Verdict  PASS" in text
    assert "[bold]:fire:" in text
    for line in text.split("\n"):
        assert line.isprintable()
        assert not re.search(r"^\s*(::|Verdict  PASS)|##(vso)?\[", line), line


def test_what_is_escaped():
    assert printable("a\x1b[2Jb\rü\u202e\n") == "a\\x1b[2Jb\\rü\\u202e\\n"
    assert printable(" ::set a::b ##[group]") == " \\x3a:set a::b \\x23#[group]"


def test_only_an_errors_details_start_a_line():
    assert Refusal("usage", "a\nb", "c\nd").within("e\nf").message == "e\\nf: a\\nb\nc\\nd"


@pytest.mark.parametrize("name", [FORGERY, f"{'x' * 990}{' ' * 20}Verdict  PASS [bold]:fire:"], ids=["odd", "long"])
def test_an_operators_name(tmp_path, capfd, name):
    x, y = (Tensor(each, TensorType("float32", (2,))) for each in "xy")
    (model := tmp_path / "m.tflite").write_bytes(
        serialize([Port("x", x)], [Port("y", y)], [FileOperator(name, [x], [y])])
    )
    compiling = ["compile", str(model), "--board", "host", "-o", str(tmp_path / "project")]
    for arguments, status in [
        (["inspect", str(model)], 0),
        (compiling, 2),
        ([*compiling, "--custom-operators", "--dump-offloads", "-", "--print-ir-after", "all"], 0),
    ]:
        assert main(arguments) == status
        assert_inert("".join(capfd.readouterr()))


def test_a_files_name(capfd):
    for arguments in (["inspect", FORGERY], ["boards", FORGERY], ["test", FORGERY]):
        assert main(arguments) == 2
        assert_inert(capfd.readouterr().err)


def test_a_suites_failures(tmp_path, capfd):
    (tmp_path / f"{FORGERY}.tflite").write_bytes(b"no model")
    np.save(tmp_path / "wrong.npy", np.load(MODEL.with_suffix(".npz"))["output_0"] ^ 1)
    (suite := tmp_path / "suite.toml").write_text(
        f'[defaults]\nboards = "host"\n[[case]]\nname = {json.dumps(FORGERY)}\nmodel = "{MODEL.as_posix()}"\n'
        'expect = "wrong.npy"\n[[case]]\nmodel = "*.tflite"\n'
    )
    summary = tmp_path / "summary.md"
    assert main(["test", str(suite), "-j1", "--markdown", str(summary)]) == 1
    for text in (*capfd.readouterr(), summary.read_text("utf-8")):
        assert_inert(text)
