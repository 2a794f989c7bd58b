"""An accuracy counts each sample against its own class, or is refused."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import microkiln
from microkiln import Port, Tensor, TensorType
from microkiln.errors import Refusal
from microkiln.workflows.samples import SampleSet
from microkiln.workflows.samples.classes import Classifier
from microkiln.workflows.suites.budgets import run_within
from tests.support.environment import EXAMPLE

DIGITS = np.load(EXAMPLE.with_suffix(".npz"))
PORT = Port("x", Tensor("x", TensorType("float32", (1, 2, 2, 1))))
SCORES = Tensor("y", TensorType("float32", (1, 3)))
PETS = ["cat", "dog", "eel"]
THREE = np.zeros((3, 4))


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pictures(folder, *names, pages=1):
    for name in names:
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        page = Image.new("L", (2, 2))
        page.save(path, **({"save_all": True, "append_images": [page] * (pages - 1)} if pages > 1 else {}))
    return folder


def classes(given, truth, labels=PETS, limit=None, notes=None):
    if isinstance(truth, str):
        (path := Path("truth.csv")).write_text(truth, "utf-8")
        truth = path
    classifier = Classifier(SCORES, labels)
    found = classifier.read_truth(truth, SampleSet([PORT], "input", limit).add(given)).tolist()
    assert notes is None or classifier.notes == notes
    return found


@pytest.mark.parametrize(
    "truth",
    [
        "file,label\nc.png,dog\na.png,eel\nb.png,cat\n",
        "id,label\nc,1\na,2\nb,0\n",
        "label,file\n1,c.png\n2,a.png\n0,b.png\n",
        "1,c.png\n2,a.png\n0,b.png\n",
        "picture;animal\nC.PNG;Dog\nA.PNG;Eel\nB.PNG;Cat\n",
        "c.png 1\na.png 2\nb.png 0\n",
        "./set/c.png,1\n./set/a.png,2\n./set/b.png,0\nset/b.png,0\n",
        "D:\\old\\set\\c.png,1\nD:\\old\\set\\a.png,2\nD:\\old\\set\\b.png,0\n",
        ",fold,clip,target\n0,1,c.png,1\n1,1,a.png,2\n2,1,b.png,0\n",
        "other/a.png,0\nset/c.png,1\nset/a.png,2\nset/b.png,0\n",
        "eel\ncat\ndog\n",
        "animal\n2\n0\n1\n",
        "2.000000000000000000e+00\n0.000000000000000000e+00\n1.000000000000000000e+00\n",
        "2,0,1\n",
        "0,0,1\n1,0,0\n0,1,0\n",
    ],
)
def test_files_get_their_own_classes(tmp_path, truth):
    assert classes(pictures(tmp_path / "set", "a.png", "b.png", "c.png"), truth) == [2, 0, 1]


@pytest.mark.parametrize(
    ("names", "truth", "message"),
    [
        ("a.png b.png", "a.png,0\nz.png,1\n", "no class for .*b.png"),
        ("a.png b.png", "y.png,0\nz.png,1\n", "no class for .*a.png"),
        ("a.png b.png", "id,label\n0,0\n1,1\n", "no class for .*a.png"),
        ("a.png b.png", "train/a.png,0\ntrain/b.png,1\n", "no class for .*a.png"),
        ("a.png b.png", "clip,fold,label\ny,1,0\nz,1,1\n", "no class for .*a.png"),
        ("a.png", "z.png,0\n", "no class for .*a.png"),
        ("0.png 1.png", ",file,label\n0,1.png,0\n1,7.png,1\n", "no class for .*0.png"),
        ("a.png b.png", "a.png,0\nb.png,1\na.png,2\n", "2 classes for .*a.png: 0, 2"),
        ("x/a.png y/a.png", "a.png,0\na.png,1\n", "'a.png' may be any of"),
        ("a.png a.bmp", "a,0\n", "'a' may be any of"),
        ("a.png b.png", "file,label\na.png,0\nb.png,\n", "'b.png' has no class"),
        ("a.png b.png", "file,class,target\na.png,0,1\nb.png,1,0\n", "both 'class' and 'target'"),
    ],
)
def test_names_that_do_not_tell_are_refused(tmp_path, names, truth, message):
    with pytest.raises(Refusal, match=message):
        classes(pictures(tmp_path / "set", *names.split()), truth)


def test_subfolders_numbers_and_extra_names(tmp_path):
    folder = pictures(tmp_path / "set", "a.png", "x/a.png", "y/a.png")
    assert classes(folder, "y/a.png,0\na.png,1\nx\\a,2\n", notes=[]) == [1, 2, 0]
    extra = ["The truth also names files that are not among the samples: 9."]
    assert classes(pictures(tmp_path / "n", "007.png", "010.png"), "10,0\n9,1\n7,2\n", notes=extra) == [2, 0]


def test_pages_share_a_class_or_have_one_each(tmp_path):
    folder = pictures(pictures(tmp_path / "set", "b.png"), "a.tif", pages=3)
    assert classes(folder, "b.png,0\na.tif,1\n") == [1, 1, 1, 0]
    assert classes(folder, "b.png,0\na.tif,1\na.tif,2\na.tif,0\n") == [1, 2, 0, 0]
    assert classes(folder, "b.png,0\na.tif,1\na.tif,2\na.tif,0\n", limit=2) == [1, 2]
    with pytest.raises(Refusal, match=r"2 classes for .*a\.tif, which has 3 samples"):
        classes(folder, "b.png,0\na.tif,1\na.tif,2\n", limit=2)


def test_rows_are_matched_by_their_ids(tmp_path):
    (table := tmp_path / "x.csv").write_text(",a,b,c,d\n7,0,0,0,0\n3,0,0,0,0\n5,0,0,0,0\n")
    assert classes(table, ",0\n3,0\n5,1\n7,2\n") == [2, 0, 1]
    assert classes(THREE, "id,label\n1,2\n2,0\n3,1\n") == [2, 0, 1]
    with pytest.raises(Refusal, match="no class for the id 7"):
        classes(table, "id,label\n3,0\n5,1\n8,2\n")
    for truth in ("id,label\n2,1\n0,2\n1,0\n", "a.png,2\nb.png,0\nc.png,1\n", "clip,n,label\na.wav,1,0\n"):
        with pytest.raises(Refusal, match="the samples have no such names"):
            classes(THREE, truth)


def test_a_limit_does_not_hide_a_shift(tmp_path):
    with pytest.raises(Refusal, match="4 samples, but there are 3"):
        classes(pictures(tmp_path / "set", "a.png", "b.png", "c.png"), "0\n2\n0\n1\n", limit=2)
    assert classes(THREE, "2\n0\n1\n", limit=2) == classes(THREE, "2\n0\n", limit=2) == [2, 0]
    with pytest.raises(Refusal, match=r"4 samples, but there are 3\. If its first 0 is the header"):
        classes(THREE, "0\n2\n0\n1\n", limit=2)
    with pytest.raises(Refusal, match="'eal' is not a class"):
        classes(THREE, "eal\ncat\ndog\n", limit=2)


def test_folders_of_classes_and_of_companions(tmp_path):
    pictures(tmp_path / "store", "a.png")
    folder = pictures(tmp_path / "set", "cat/b.png")
    (folder / "dog").symlink_to(tmp_path / "store")
    (folder / "eel").symlink_to(tmp_path / "store")
    assert classes(folder, folder) == [0, 1, 2]
    flat = pictures(tmp_path / "flat", "a.png", "b.png")
    (flat / "b.txt").write_text("cat")
    with pytest.raises(Refusal, match=r"no class for .*a\.png"):
        classes(flat, flat)
    (flat / "a.txt").write_text("eel")
    assert classes(flat, flat) == [2, 0]


def test_labels_that_are_numbers(tmp_path):
    labels = ["1", "2", "3"]
    assert classes(THREE, [2, 0, 1], labels) == classes(THREE, [3, 1, 2], labels) == [2, 0, 1]
    assert classes(THREE, [3, 1, 2], ["1 cat", "2 dog", "3 eel"]) == [2, 0, 1]
    assert classes(THREE, ["eel", "cat", "dog"], ["2 eel", "0 cat", "1 dog"]) == [2, 0, 1]
    assert classes(folder := pictures(tmp_path / "set", "1/a.png", "2/a.png"), folder, labels) == [0, 1]
    with pytest.raises(Refusal, match="2 is ambiguous"):
        classes(THREE, [2, 1, 1], labels)
    with pytest.raises(Refusal, match="0 is not among the labels, and 3 is not a class's number"):
        classes(THREE, [0, 3, 1], labels)
    with pytest.raises(Refusal, match="label of the classes 0 and 2"):
        classes(THREE, ["crane"] * 3, ["crane", "dog", "crane"])


@pytest.mark.parametrize(
    "lines",
    ["cat,,/dog,,/eel,,", '"cat"/"dog"/"eel"', "sep=;/id;name/2.0;eel/0.0;cat/1.0;dog", "name,id/dog,1/eel,2/cat,0"],
)
def test_labels_from_a_spreadsheet(lines):
    assert classes(THREE, ["eel", "cat", "dog"], lines.split("/")) == [2, 0, 1]


def test_arrays_of_classes(tmp_path):
    for truth in ([[2], [0], [1]], [[2, 0, 1]], np.eye(3)[[2, 0, 1]], np.array([b"eel", b"cat", b"dog"])):
        assert classes(THREE, truth) == [2, 0, 1]
    np.savez(both := tmp_path / "both.npz", THREE, [2, 0, 1])
    assert classes(both, both) == [2, 0, 1]
    for truth, message in [
        ([[0, 1], [1, 0], [2, 0]], "nor one-hot"),
        ([[1, 1, 0]] * 3, "exactly one class"),
        ([[0, 0, 0]] * 3, "exactly one class"),
    ]:
        with pytest.raises(Refusal, match=message):
            classes(THREE, truth)


def accuracy_of(body, inputs, truth):
    graph = microkiln.parse_graph("input %x: float32[1,1]\nconst %one: float32[1] = [1.0]\n" + body + "\noutput %y")
    classifier = Classifier(graph.outputs[0].tensor, None, graph)
    classes = classifier.read_truth(truth, SampleSet(graph.inputs, "input").add(np.zeros(len(truth))))
    return classifier.accuracy(np.array(inputs), classes)["correct"]


F = "float32[1,1]"


@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        (f"%y: {F} = ADD(%x, %one)", [-0.2, 0.2, 0.7]),
        (f"%y: {F} = TANH(%x)", [-0.2, 0.2, 0.7]),
        (f"%a: {F} = LOGISTIC(%x)\n%y: {F} = SUB(%one, %a)", [0.2, 0.6, 0.7]),
        (f"%a: {F} = EXP(%x)\n%b: {F} = ADD(%a, %one)\n%y: {F} = DIV(%one, %b)", [0.2, 0.6, 0.7]),
        (f"%a: {F} = LOGISTIC(%x)\n%y: {F} = LOG(%a)", [-0.8, -0.6, -0.1]),
        (f"%a: {F} = LOGISTIC(%x)\n%y: int8[1,1] q(0.1, 0) = QUANTIZE(%a)", [2, 6, 7]),
        ("%y: int8[1,1] q(0.1, 10) = QUANTIZE(%x)", [8, 12, 17]),
    ],
)
def test_the_graph_tells_a_single_value_s_threshold(body, outputs):
    assert accuracy_of(body, outputs, [0, 1, 1]) == 3


def test_what_gives_no_class_is_never_right():
    assert accuracy_of(f"%y: {F} = LOGISTIC(%x)", [np.nan, 0.1], [0, 0]) == 1
    with pytest.raises(Refusal, match="from 0 to inf, so it is not known to be a probability or a logit"):
        accuracy_of(f"%y: {F} = RELU(%x)", [1], [1])
    with pytest.raises(Refusal, match="not one score for each class"):
        Classifier(PORT.tensor, None).read_truth([0], SampleSet([PORT], "input").add(THREE[:1]))
    with pytest.raises(Refusal, match="the samples are noise"):
        microkiln.run(EXAMPLE, "host", truth=[1, 2, 3])


def test_the_digits_with_labels_from_1_to_10():
    labels = [str(number) for number in range(1, 11)]
    assert microkiln.run(EXAMPLE, "host", DIGITS, truth=DIGITS["labels"], labels=labels).accuracy["correct"] == 197


def test_a_suite_fails_with_five_of_six_wrong(tmp_path):
    (tmp_path / "zeros").mkdir()
    zero = DIGITS["input_0"][DIGITS["labels"] == 0][0, 0, ..., 0]
    for number in range(6):
        Image.fromarray((zero.astype(int) + 128).astype(np.uint8)).save(f"zeros/{number}.png")
    (tmp_path / "truth.csv").write_text("file,label\n" + "".join(f"{n}.png,{int(n < 5)}\n" for n in range(6)))
    _, failures = run_within(EXAMPLE, "host", "zeros", truth="truth.csv", min_accuracy="99%")
    assert "16.67% is below min_accuracy" in failures[0]


@pytest.mark.parametrize(("operator", "notes"), [("TANH", 1), ("LOGISTIC", 0)])
def test_run_scores_a_logit_as_it_does_its_sigmoid(operator, notes):
    graph = microkiln.parse_graph(f"input %x: {F}\n%a: {F} = NEG(%x)\n%y: {F} = {operator}(%a)\noutput %y")
    result = microkiln.run(graph, "host", np.array([0.2, -0.2, -3]), truth=[0, 1, 1])
    assert (result.accuracy["correct"], sum("logit" in note for note in result.notes)) == (3, notes)
