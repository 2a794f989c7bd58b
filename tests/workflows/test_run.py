from itertools import islice

import numpy as np
import pytest

import microkiln
from microkiln.compiler.ir.graph import Port
from microkiln.compiler.ir.tensor import Tensor, TensorType
from microkiln.compiler.numerics.default_samples import default_samples
from microkiln.compiler.reference import trace
from microkiln.errors import Refusal
from microkiln.workflows.samples import read_samples
from tests.support.environment import EXAMPLE

PORTS = [Port("image", Tensor("serving:0", TensorType("int8", (1, 2, 3))))]
TWO = np.arange(12, dtype=np.int8).reshape(2, 1, 2, 3)


def test_the_figures_add_up():
    result = microkiln.run(EXAMPLE, "mps2-an386")
    assert (result.match, result.max_error, result.samples, result.cpu_backend) == (True, 0, 3, "arm-dsp")
    assert result.cycles == {
        "total": sum(layer["cycles"] for layer in result.layers),
        "cpu": result.cycles["total"],
        "npu": 0,
    }
    assert result.latency_ms == pytest.approx(result.cycles["total"] / 25_000)
    assert result.ram["total"] == result.ram["arena"] + result.ram["stack"] > result.ram["arena"]
    assert result.flash["total"] == result.flash["code"] + result.flash["constants"]
    assert [layer["source_ops"] for layer in result.layers] == [[index] for index in range(10)]
    assert sum(layer["macs"] for layer in result.layers) == microkiln.inspect(EXAMPLE)["macs"] == 91_072


def test_the_models_name_does_not_change_its_figures():
    one, other = (microkiln.run(EXAMPLE, "mps2-an386", name=name) for name in ("firmware", "main"))
    assert (one.flash, one.ram, one.cycles) == (other.flash, other.ram, other.cycles)


def test_what_the_host_cannot_measure_is_none():
    result = microkiln.run(EXAMPLE, "host")
    assert result.match
    assert {result.instructions, result.latency_ms, result.ram["total"], *result.cycles.values()} == {None}


@pytest.mark.parametrize("board", ["host", "mps2-an386"])
def test_capture_gives_every_layer_and_leaves_the_figures(board):
    graph = microkiln.load(EXAMPLE)
    result = microkiln.run(graph, board, samples=2, seed=5, capture=True)
    values = trace(graph, list(islice(default_samples(graph, 5), 2))[1])
    np.testing.assert_equal([array[1] for array in result.layer_outputs], [values[n.output] for n in graph.nodes])
    assert result.to_json() == microkiln.run(graph, board, samples=2, seed=5).to_json()


def test_expected_outputs_and_the_tolerance(tmp_path):
    microkiln.run(EXAMPLE, "host", samples=2, output=tmp_path / "out.npz")
    assert microkiln.run(EXAMPLE, "host", expect=tmp_path / "out.npz").match
    expected = np.load(tmp_path / "out.npz")["output_0"]
    found = int(expected[1, 0, 7])
    expected[1, 0, 7] = wrong = found + (2 if found < 0 else -2)
    result = microkiln.run(EXAMPLE, "host", expect=expected, tolerance=1)
    assert (result.match, result.max_error) == (False, 2)
    assert result.mismatch == {"output": 0, "sample": 1, "index": [0, 7], "found": found, "expected": wrong, "count": 1}
    assert microkiln.run(EXAMPLE, "host", expect=expected, tolerance=2).match


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"samples": 0}, "from 1 to"),
        ({"samples": 2.5}, "from 1 to"),
        ({"inputs": 5}, "the inputs: "),
        ({"output": "model.tflite"}, "must be a .npz file"),
        ({"seed": -1}, "must not be negative"),
        ({"tolerance": float("nan")}, "tolerance must be"),
        ({"timeout": 0}, "timeout must be"),
        ({"toolchain": "iar"}, "no toolchain 'iar'"),
        ({"engine": "qemu"}, "runs natively"),
        ({"inputs": np.zeros((2, 8, 8, 1), np.int8), "samples": 3}, "the inputs have 2"),
        ({"inputs": np.zeros((2, 8, 8, 1), np.int8), "expect": np.zeros((3, 10), np.int8)}, "2 input samples but 3"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(Refusal, match=message):
        microkiln.run(EXAMPLE, "host", **options)


def test_a_missing_tool_says_how_to_get_it(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(Refusal, match="apt install gcc-arm-none-eabi"):
        microkiln.run(EXAMPLE, "mps2-an386", toolchain="gcc")
    with pytest.raises(Refusal, match="apt install qemu-system-arm"):
        microkiln.run(EXAMPLE, "mps2-an386", engine="qemu")
    assert microkiln.run(EXAMPLE, "mps2-an386").match


@pytest.mark.parametrize(
    "given", [TWO, [TWO], TWO[:, 0], TWO.astype(np.int64), {"input_0": TWO}, {"image": TWO}, {"serving:0": TWO}]
)
def test_samples_as_arrays(given):
    np.testing.assert_array_equal(read_samples(given, PORTS, "input")[0], TWO, strict=True)


def test_samples_as_files(tmp_path):
    np.savez(tmp_path / "a.npz", image=TWO[0], labels=[1])
    np.save(tmp_path / "a.npy", np.asfortranarray(TWO))
    TWO.tofile(tmp_path / "a.bin")
    for name, expected in [("a.npz", TWO[:1]), ("a.npy", TWO), ("a.bin", TWO)]:
        assert read_samples(tmp_path / name, PORTS, "input")[0].tobytes() == expected.tobytes()


def test_keras_names_are_not_taken_for_positions():
    ports = [Port(name, PORTS[0].tensor) for name in ("input_1", "input_2")]
    for given in ({"input_1": TWO, "input_2": -TWO}, {"input_0": TWO, "input_1": -TWO}):
        np.testing.assert_equal(read_samples(given, ports, "input"), [TWO, -TWO])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (TWO.reshape(2, 1, 3, 2), r"must be int8\[1,2,3\], with or without .* not int8\[2,1,3,2\]"),
        (TWO / 2, r"must hold int8 values, but is float64"),
        (TWO.astype(np.uint8) + 200, "must hold int8 values, but is uint8"),
        (TWO[:0], "has no samples"),
        ([TWO, TWO], "has 1 inputs, so it needs as many arrays, not 2"),
        ({"x": TWO}, r"no array is called 'input_0' or 'image' or 'serving:0'; there are \['x'\]"),
    ],
)
def test_wrong_samples_are_refused(given, message):
    with pytest.raises(Refusal, match=message):
        read_samples(given, PORTS, "input")


def test_unreadable_sample_files_are_refused(tmp_path):
    np.save(tmp_path / "pickle.npy", np.array([{}], object))
    for name, content in [("short.bin", b"1234"), ("text.npz", b"1,2,3"), ("cut.npz", b"PK\3\4")]:
        (tmp_path / name).write_bytes(content)
    for name, message in [
        ("pickle.npy", "Object arrays"),
        ("short.bin", "its 4 bytes are not whole samples"),
        ("text.npz", "not a .npz or .npy file"),
        ("cut.npz", "File is not a zip file"),
        ("absent.npz", "No such file"),
    ]:
        with pytest.raises(Refusal, match=f"{name}: {message}"):
            read_samples(tmp_path / name, PORTS, "input")


def test_reordered_keras_names_get_a_note():
    graph = microkiln.parse_graph("""
        input %b: int8[1] q(1.0, 0) as input_1
        input %a: int8[1] q(2.0, 0) as input_0
        %y: int8[1] q(1.0, 0) = ADD(%a, %b)
        output %y
    """)
    result = microkiln.run(graph, "host", {"input_0": [1], "input_1": [10]})
    assert result.outputs[0].tolist() == [[21]]
    assert "input_0 is the model's 'input_1' (tensor 'b')" in result.notes[0]
    assert microkiln.run(graph, "host").notes == []


def test_the_flash_limit_holds_for_the_image_as_built():
    with pytest.raises(Refusal, match="does not fit in 8,192 bytes of flash"):
        microkiln.run(EXAMPLE, "mps2-an386", samples=1, flash_limit="8K")
