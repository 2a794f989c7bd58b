"""No output replaces an input, a model or another output."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import microkiln
from microkiln.cli.main import main
from microkiln.errors import Refusal
from microkiln.workflows.files.protection import protect_inputs
from microkiln.workflows.files.saving import save
from microkiln.workflows.suites.cases import read_suite
from microkiln.workflows.suites.running import _reproduction_folders
from tests.support.environment import EXAMPLE
from tests.support.projects import contents

SUITE = """
[[case]]
model = "a.tflite"
boards = "host"
[[case]]
model = "b.tflite"
boards = "board.toml"
input = "samples"
labels = "labels.txt"
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.tflite", "b.tflite", "nameless", "old/operator.tflite"):
        save(name, EXAMPLE.read_bytes())
    texts = {
        "base/base.toml": 'extends = "mps2-an386"',
        "board.toml": 'extends = "base/base.toml"',
        "labels.txt": "zero",
        "truth.csv": "0",
        "samples/cat/1.csv": "0",
        "samples/cat/1.txt": "cat",
        "model.cc": "const char model[] = {};",
        "mine/microkiln_extension/kernel.c.j2": "",
        "mine/helper.py": "",
        "suite.toml": SUITE,
        "suite.lock": "schema = 1",
    }
    for name, text in texts.items():
        save(name, text)
    np.savez("d.npz", input_0=np.zeros(1))
    return tmp_path


def refusal(**arguments):
    with pytest.raises(Refusal) as caught:
        protect_inputs(**arguments)
    assert caught.value.code == "would-overwrite"
    return caught.value.message


def require_refused(command, message, capsys):
    before = contents(Path())
    assert main(command.split()) == 2
    assert message in capsys.readouterr().err
    assert contents(Path()) == before


@pytest.mark.parametrize("spelling", ["d.npz", "./d.npz", "no/../d.npz", "soft.npz", "hard.npz", "here/d.npz"])
@pytest.mark.parametrize("role", ["inputs", "expect", "truth"])
def test_under_any_spelling(folder, role, spelling):
    Path("soft.npz").symlink_to("d.npz")
    Path("hard.npz").hardlink_to("d.npz")
    Path("here").symlink_to(folder)
    assert f"{Path(spelling)} would replace the" in refusal(output=spelling, **{role: folder / "d.npz"})
    assert "d.npz would replace the" in refusal(dump_layers=folder / "d.npz", **{role: spelling})


@pytest.mark.parametrize(
    ("reads", "path", "what"),
    [
        ({"labels": "labels.txt"}, "labels.txt", "the labels"),
        ({"truth": "truth.csv"}, "truth.csv", "the truth"),
        ({"inputs": "samples"}, "samples/cat/1.csv", "the input"),
        ({"inputs": "samples", "truth": "samples"}, "samples/cat/1.txt", "the truth"),
        ({"board": "board.toml"}, "board.toml", "the board file"),
        ({"board": "board.toml"}, "base/base.toml", "the board file"),
        ({"extension": ["mine"]}, "mine/microkiln_extension/kernel.c.j2", "the extension's file"),
        ({"extension": "mine"}, "mine/helper.py", "the extension's file"),
        ({}, "b.tflite", "a model"),
        ({}, "nameless", "a model"),
        ({}, "model.cc", "a model"),
        ({}, "d.npz", "a file that is not text"),
    ],
)
@pytest.mark.parametrize("option", ["report", "dump_offloads"])
def test_a_report_or_dump_replaces_nothing_of_value(option, reads, path, what):
    assert f"would replace {what}" in refusal(**reads, **{option: path})


def test_an_extension_from_the_environment(monkeypatch):
    monkeypatch.setenv("MICROKILN_EXTENSIONS", "mine")
    assert "the extension's file" in refusal(report="mine/helper.py")


def test_external_data():
    onnx = pytest.importorskip("onnx")
    value = onnx.numpy_helper.from_array(np.full(4, 1.1, np.float32))
    graph = onnx.helper.make_graph([onnx.helper.make_node("Constant", [], ["y"], value=value)], "g", [], [])
    external = {"save_as_external_data": True, "location": "w.npz", "size_threshold": 0, "convert_attribute": True}
    onnx.save(onnx.helper.make_model(graph), "m.onnx", **external)
    assert "would replace the model's external data w.npz" in refusal(model="m.onnx", output="w.npz")
    assert "would replace a model" in refusal(model="a.tflite", report=shutil.copy("m.onnx", "m"))


@pytest.mark.parametrize("path", ["samples/new.npz", "samples/cat/new/o.NPZ", "elsewhere/new.npz", "target.npz"])
def test_an_output_is_not_left_among_the_samples(folder, path):
    Path("elsewhere").mkdir()
    Path("samples/dog").symlink_to(folder / "elsewhere")
    Path("samples/loop").symlink_to(".")
    Path("samples/link.npz").symlink_to(folder / "target.npz")
    assert "the input samples" in refusal(inputs="samples", output=path)


def test_two_outputs_are_not_one_file():
    Path("link.npz").symlink_to("new/o.npz")
    assert "--dump-layers: link.npz is also the file of --output" in refusal(output="new/o.npz", dump_layers="link.npz")
    assert "is also the file of --output" in refusal(output="new/operator.npz", reproduction="new")


def test_a_reproduction_spares_what_is_read():
    assert "would replace the model" in refusal(model="old/operator.tflite", reproduction="old")
    assert "would be read as a sample" in refusal(inputs="samples", reproduction="samples/bug")


@pytest.mark.parametrize(
    "arguments",
    [
        {"inputs": "samples", "report": "samples/report.html", "output": "samples/.results/o.npz"},
        {"inputs": "samples", "output": "d.npz", "dump_offloads": "labels.txt", "reproduction": "old"},
        {"extension": "mine", "report": "mine/report.html"},
        {"report": os.devnull, "dump_offloads": os.devnull},
        {"model": b"bytes", "inputs": [np.zeros(1)], "labels": ["labels.txt"], "report": "labels.txt"},
        {"model": "missing.onnx", "board": "missing.toml", "inputs": "missing", "report": "report.html"},
    ],
)
def test_what_loses_nothing_is_allowed(arguments):
    before = contents(Path())
    protect_inputs(**arguments)
    assert contents(Path()) == before


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("compile --board host -o out --dump-offloads a.tflite b.tflite", "a.tflite would replace a model"),
        ("compile a.tflite --board board.toml -o out --dump-offloads base/base.toml", "would replace the board file"),
        ("compile a.tflite --board host -o out --dump-offloads out/README.md", "the project in out may need"),
        ("compile a.tflite --board host -o out --dump-offloads out/model/a.h", "the project in out may need"),
        ("compile a.tflite --board host -o . --project tflite --force", "already has a.tflite"),
        ("test suite.toml --junit suite.toml", "would replace the suite"),
        ("test suite.toml --markdown suite.lock", "would replace the lock file"),
        ("test suite.toml --update --report suite.lock", "would replace the lock file"),
        ("test suite.toml -k host --report labels.txt", "would replace the labels"),
        ("test suite.toml --junit nameless", "would replace a model"),
        ("test suite.toml --junit out --markdown ./out", "--markdown: out is also the file of --junit"),
        ("test suite.toml --reproductions samples", "would be read as a sample"),
    ],
)
def test_commands(command, message, capsys):
    require_refused(command, message, capsys)


def test_a_dump_may_lie_beside_a_project():
    assert main(["compile", "a.tflite", "--board", "host", "-o", "out", "--dump-offloads", "out/offloads.txt"]) == 0
    assert {"offloads.txt", "Makefile"} < contents(Path("out")).keys()


def test_a_lock_file_that_leads_to_an_input(capsys):
    Path("suite.lock").unlink()
    Path("suite.lock").symlink_to("labels.txt")
    Path("labels.txt").write_text("")
    require_refused("test suite.toml --update", "would replace the labels", capsys)


def test_a_model_that_we_wrote_is_not_compiled_over_itself(capsys):
    microkiln.compile("a.tflite", "host", project="tflite").write("out")
    command = "compile out/a.tflite --board corstone-300 --project tflite -o out --force"
    require_refused(command, "is the model itself", capsys)


def test_each_case_has_its_own_folder_for_a_reproduction():
    case = '[[case]]\nname = "{}"\nmodel = "a.tflite"\nboards = "host"\n'
    save("suite.toml", "".join(map(case.format, ["a b", "a/b", "A.b"])))
    folders = _reproduction_folders(Path("out"), read_suite(Path("suite.toml")))
    assert [each.name for each in folders.values()] == ["a_b_host", "a_b_host.2", "A_b_host.3"]
