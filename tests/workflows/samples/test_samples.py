"""Inputs as people have them."""

import tracemalloc

import numpy as np
import pytest
from PIL import Image

import microkiln
from microkiln import Port, Quantization, Tensor, TensorType
from microkiln.errors import Refusal
from microkiln.workflows.samples import SampleSet
from microkiln.workflows.samples.classes import Classifier
from microkiln.workflows.wording import verdict
from tests.support.environment import CASES, EXAMPLE

DIGITS = np.load(EXAMPLE.with_suffix(".npz"))
WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
ROWS = [[0.5, -1.25, 3.0], [2.0, 0.125, -4.5]]


def ports(dtype, shape, scale=None, zero_point=0):
    return [Port("x", Tensor("x", TensorType(dtype, shape, scale and Quantization.per_tensor(scale, zero_point))))]


def read(path, content, wanted=None, **options):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return SampleSet(wanted or ports("float32", (1, 3)), "input", **options).add(path)


@pytest.mark.parametrize(
    "content",
    [
        "0.5,-1.25,3\n2,0.125,-4.5",
        "\ufeffa,b,c\r\n0.5,-1.25,3\r\n2,0.125,-4.5\r\n,,\r\n",
        "0.5,-1.25,3\r2,1.25E-01,-4.5\r",
        "x\ty\tz\r\n0.5\t-1.25\t3\r\n2\t0.125\t-4.5\r\n".encode("utf-16"),
        "Größe;b;c\n0,5;-1,25;3\n2;0,125;-4,5\n".encode("cp1252"),
        'sep=,\n"0,5","-1,25","3"\n"2","0,125","-4,5"\n',
        "Export of Monday\n\nx,y,z\n 0.5 , \u22121.25, 3,\n\n2, 0.125, -4.5,\n",
        ",0,1,2\n0,0.5,-1.25,3\n1,2,0.125,-4.5\n",
        "label,a,b,c\n,m,s,kg\ncat,0.5,-1.25,3\ndog,2,0.125,-4.5\n",
        "# from numpy\n0.5  -1.25 3\n2 0.125 -4.5\n",
        "0.5\n-1.25\n3\n2\n0.125\n-4.5\n",
    ],
)
def test_csv_files_read_alike(tmp_path, content):
    assert read(tmp_path / "a.csv", content).arrays()[0][:, 0].tolist() == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,2,3\n4,5\n", "line 2 has 2 values, but line 1 has 3"),
        ("1,,3\n", "line 1, column 2 is empty"),
        ("1,2,O\n4,5,6\n", "line 1, column 3 has 'O'"),
        ("1,2,3\ntotal,5,6\n", "line 2, column 1 has 'total'"),
        ("1,2,3,9\n", r"a sample is float32\[1,3\], which is 3 values, but the file has 1 row of 4"),
        ('"1,234",2,3\n', "'1,234' on line 1 may have a decimal mark or a thousands separator"),
        ("1.5;2,5;3\n", "use one decimal mark"),
        ("1,2,3\n#DIV/0!,5,6\n", "line 2, column 1 has '#DIV/0!'"),
        ("#N/A,#N/A,#N/A\n4,5,6\n", "line 1, column 1 has '#N/A'"),
        ("1,n/a,n/a\n4,5,6\n", "line 1, column 2 has 'n/a'"),
        ("a,b,c\n", "no rows of numbers"),
    ],
)
def test_a_csv_that_is_wrong_or_ambiguous_is_refused(tmp_path, content, message):
    with pytest.raises(Refusal, match=f"a.csv: .*{message}"):
        read(tmp_path / "a.csv", content)


def test_real_values_are_quantised_and_the_result_says_so(tmp_path):
    wanted = ports("int8", (1, 3), 0.5, 10)
    found = read(tmp_path / "a.csv", "0.25,-0.25,100\n", wanted)
    assert found.arrays()[0].tolist() == [[[11, 9, 127]]]
    assert found.notes[0].endswith("scale 0.5 and zero point 10. Of 3 values, 1 were clipped.")
    whole = read(tmp_path / "b.csv", "1.0,2,3\n", wanted)
    assert (whole.arrays()[0].tolist(), "already quantised" in whole.notes[0]) == ([[[1, 2, 3]]], True)
    assert read(tmp_path / "b.csv", "1,2,3\n", wanted, values="real").arrays()[0].tolist() == [[[12, 14, 16]]]
    with pytest.raises(Refusal, match=r"b\.csv has only whole numbers and a\.csv has not"):
        SampleSet(wanted, "input").add(tmp_path)


def test_images_are_fitted_to_the_input(tmp_path):
    pixels = np.arange(24, dtype=np.uint8).reshape(2, 4, 3) * 10
    Image.fromarray(pixels).save(path := tmp_path / "a.png")

    def loaded(*port, **options):
        return SampleSet(ports(*port), "input", **options).add(path)

    np.testing.assert_equal(loaded("int8", (1, 2, 4, 3), 1).arrays()[0][0, 0], pixels.astype(int) - 128)
    planes = loaded("float32", (1, 3, 2, 6), pixel_range=(-1, 1))
    assert planes.arrays()[0][0, 0, :, 0, 0] == pytest.approx(pixels[0, 0] / 127.5 - 1)
    assert planes.notes[0].startswith("Images were resized to 6x2")
    with pytest.raises(Refusal, match=r"an image cannot fill the shape \[1, 24\]"):
        loaded("int8", (1, 24), 1)


def test_a_folder_for_each_class_gives_the_accuracy_and_the_top_classes(tmp_path):
    count = 12
    for number, (digit, label) in enumerate(zip(DIGITS["input_0"][:count], DIGITS["labels"], strict=False)):
        (folder := tmp_path / "set" / WORDS[label if number else (label + 1) % 10]).mkdir(parents=True, exist_ok=True)
        Image.fromarray((digit[0, ..., 0].astype(int) + 128).astype(np.uint8)).save(folder / f"{number}.png")
    (tmp_path / "set" / "._hidden.png").touch()
    (labels := tmp_path / "labels.txt").write_text("".join(f"{n} {word}\r\n" for n, word in enumerate(WORDS)))
    result = microkiln.run(EXAMPLE, "host", tmp_path / "set", truth=tmp_path / "set", labels=labels)
    assert result.accuracy == {"top1": 11 / 12, "correct": 11, "samples": count}
    named = {each["file"].rsplit("/")[-1]: each["labels"][0] for each in result.top_classes}
    assert named == {f"{n}.png": WORDS[label] for n, label in enumerate(DIGITS["labels"][:count])}
    with pytest.raises(Refusal, match=r"it has 9 names, one a line, but output 0 is int8\[1,10\]"):
        microkiln.run(EXAMPLE, "host", labels=WORDS[1:])


def test_state_is_carried_in_a_file_and_reset_between_files(tmp_path):
    model = CASES / "lstm_state_batch2.tflite"
    inputs, expected = (np.load(model.with_suffix(".npz"))[key] for key in ("input_0", "output_0"))
    for name in ("2.npy", "10.npy"):
        np.save(tmp_path / name, inputs[: int(name[0]) + 1])
    in_files = microkiln.run(model, "host", tmp_path)
    np.testing.assert_equal(in_files.outputs[0], np.concatenate([expected[:3], expected[:2]]))
    afresh = microkiln.run(model, "host", inputs[[1, 0]], state="reset")
    assert in_files.match and afresh.match
    np.testing.assert_equal(afresh.outputs[0][1], expected[0])
    assert microkiln.run(model, "host", samples=70).match  # more than the host takes at once


def test_a_large_file_is_never_whole_in_memory(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.ones((1000, 10_000), np.float32))
    tracemalloc.start()
    found = SampleSet(ports("int8", (10_000,), 0.5), "input").add(tmp_path / "a.npz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(found), set(found.arrays(998)[0].flat), peak < 20e6) == (1000, {2}, True)


def test_the_verdict_says_how_much_was_compared_and_how_closely():
    result = microkiln.run(EXAMPLE, "host", samples=5, reference_samples=2)
    assert verdict(result)[1] == ["bit-exact with the reference on the first 2 of 5 samples"]
    for name, kind in (("net_mobile_float_io", "integer"), ("mul_rank_mismatch", "float"), ("dense_hybrid", "hybrid")):
        result = microkiln.run(CASES / f"{name}.tflite", "host", CASES / f"{name}.npz", expect=CASES / f"{name}.npz")
        assert (result.match, result.tolerance_for, result.tolerance > 0) == (True, kind, kind != "integer")


def test_a_class_is_found_however_unicode_spells_it(tmp_path):
    (port,), path = ports("float32", (1, 3)), tmp_path / "truth.csv"
    path.write_text("5 \N{MICRO SIGN}m\nCAF\N{LATIN CAPITAL LETTER E WITH ACUTE}\n", "utf-8")
    classifier = Classifier(port.tensor, ["tea", "cafe\N{COMBINING ACUTE ACCENT}", "5 \N{MICRO SIGN}m"])
    assert classifier.read_truth(path, SampleSet([port], "input").add(np.zeros((2, 3)))).tolist() == [2, 1]
