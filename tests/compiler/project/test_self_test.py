"""The self-test passes right code, whatever the model, and fails a wrong layer."""

import subprocess

import pytest

import microkiln
from microkiln.errors import CheckFailed
from tests.support import faults
from tests.support.environment import CASES, EXAMPLE, ROOT
from tests.support.projects import console_of

BOARD, TYPE = "generic-m0plus", "int8[64] q(0.5, 0)"


@pytest.mark.parametrize(
    ("steps", "console"),
    [
        (f"%y: {TYPE} = SQRT(%x)", "PASS\n"),
        (
            f"%zero: {TYPE} = SUB(%x, %x)\n%y: {TYPE} = DIV(%x, %zero)",
            "NOT COMPARED: it ran, but its outputs were not compared with anything\n",
        ),
    ],
    ids=["root", "division by zero"],
)
def test_a_model_with_a_narrow_domain(tmp_path, steps, console):
    project = microkiln.compile(microkiln.parse_graph(f"input %x: {TYPE}\n{steps}\noutput %y"), BOARD)
    assert console_of(microkiln.build(project.write(tmp_path)), BOARD) == console


def self_test(graph, folder, board="host", **options):
    image = microkiln.build(microkiln.compile(graph, board, **options).write(folder))
    if board == "host":
        return subprocess.run([image], capture_output=True, text=True).stdout
    return microkiln.run(image, board).console


@pytest.mark.parametrize(("board", "fault"), [("host", faults.lost_tap), ("mps2-an386", faults.lost_last_pixel)])
def test_a_wrong_layer_fails_though_the_outputs_are_right(tmp_path, board, fault):
    graph = faults.masked(microkiln.load(EXAMPLE))
    with faults.planted(1, fault):
        assert self_test(graph, tmp_path, board, optimize="ram") == "FAIL\n"


@pytest.mark.parametrize("fault", [None, faults.off_by_one, faults.lost_last_pixel])
def test_float_layers_are_checked_within_their_rounding(tmp_path, fault):
    graph = faults.masked(microkiln.load(CASES / "net_hybrid.tflite"))
    with faults.planted(0, fault or (lambda node: None)):
        assert self_test(graph, tmp_path, optimize="ram") == ("FAIL\n" if fault else "PASS\n")


def test_a_hybrid_model_has_the_tolerance_of_a_float_one(tmp_path):
    graph = microkiln.load(CASES / "dense_hybrid.tflite")
    with faults.planted(0, faults.off_by_one):
        assert self_test(graph, tmp_path) == "FAIL\n"


def test_a_float_that_is_rounded_the_other_way_passes(tmp_path):
    assert self_test(ROOT / "tests/fixtures/verdict/tanh_q.onnx", tmp_path, "mps2-an386") == "PASS\n"


def test_a_wrong_layer_inside_a_command_stream_makes_no_project():
    graph = faults.masked(microkiln.load(EXAMPLE))
    with faults.planted(1, faults.lost_tap), pytest.raises(CheckFailed, match=r"operator 1 \(DEPTHWISE_CONV_2D\)"):
        microkiln.compile(graph, "corstone-300")
