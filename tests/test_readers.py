"""Seeded damage to every kind of file, and files that are made to take too much."""

import io
import os
import struct
import tracemalloc
import zipfile
from functools import partial
from itertools import islice

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile
from numpy.lib import format as npy

import microkiln
from microkiln.boards import find_board
from microkiln.errors import CheckFailed, Refusal
from microkiln.simulator.image import Image
from microkiln.workflows.samples import SampleSet
from microkiln.workflows.samples.classes import Classifier
from microkiln.workflows.suites.cases import read_suite
from microkiln.workflows.suites.lock import read_lock
from tests.support.environment import EXAMPLE
from tests.support.readers import PORT, READERS, SCORES, as_npz, prepare

ROUNDS = 40 * int(os.environ.get("MICROKILN_SEEDS", "1"))


@pytest.fixture
def folder(tmp_path):
    return prepare(tmp_path)


@pytest.mark.parametrize("name", sorted(READERS.keys() - {"tflite", "onnx", "elf"}))  # which have tests of their own
def test_a_damaged_file_is_refused_or_read(name, folder):
    examples = list(islice((reader := READERS[name]).examples(folder), 3))
    assert all(reader.accepts(each, folder) for each in examples)
    assert sum(reader.accepts(reader.mutate(examples[n % len(examples)], n), folder) for n in range(ROUNDS)) < ROUNDS


def test_a_damaged_image_is_refused_or_runs(folder):
    (content,), outcomes = READERS["elf"].examples(folder), set()
    for seed in range(ROUNDS // 2):
        (folder / "damaged.elf").write_bytes(READERS["elf"].mutate(content, seed))
        try:
            outcomes.add(microkiln.run(folder / "damaged.elf", "generic-m0plus", timeout=1).firmware_exit)
        except (Refusal, CheckFailed) as error:
            outcomes.add(error.code)
    assert outcomes >= {0, "unreadable-firmware"}


def header(dtype, shape, is_fortran=False):
    npy.write_array_header_1_0(content := io.BytesIO(), {"descr": dtype, "shape": shape, "fortran_order": is_fortran})
    return content.getvalue()


def claiming(size, archive):
    """Its directory says that its member unpacks to that size."""
    at = archive.rindex(b"PK\x01\x02") + 24
    return archive[:at] + struct.pack("<I", size) + archive[at + 4 :]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            claiming(2**31, as_npz(header("i1", (2**28, 2, 3)) + bytes(10**6))),
            "limit of 256 MiB for what is compressed",
        ),
        (claiming(200, as_npz(header("i1", (2**28, 2, 3)) + bytes(10**6))), "Bad CRC|cut short"),
        (as_npz(header("i1", (2, 3)) + bytes(6), zipfile.ZIP_BZIP2), "not compressed as numpy does"),
        (header("i1", (2**30, 2, 3), True), "limit of 256 MiB for Fortran"),
        (header("S2000000000", (2, 3)), "cannot be samples"),
        (header("i1", (-1, 2, 3)), "cannot be samples"),
        (npy.magic(2, 0) + b"\xff" * 4, "limit of 10,000"),
        (header("O", (2, 3)) + b"cos\nabort\n(tR.", "could run code"),
        (b"cos\nabort\n(tR.", "not a .npz or .npy"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bombs_and_pickles_are_refused(content, message, tmp_path):
    (path := tmp_path / "samples.npz").write_bytes(content)
    tracemalloc.start()
    try:
        with pytest.raises(Refusal, match=message):
            READERS["npz"].use(path)
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("read", "limit"),
    [
        (Image.read, 512),
        (find_board, 1),
        (read_suite, 16),
        (read_lock, 16),
        (READERS["image"].use, 256),
        (partial(Classifier, SCORES), 16),
    ],
)
def test_a_large_file_is_refused(read, limit, tmp_path):
    with (path := tmp_path / ("large.png" if limit == 256 else "large.toml")).open("wb") as file:
        file.write(b"# ")
        file.truncate(2**32)
    with pytest.raises(Refusal, match=f"limit of {limit} MiB"):
        read(path)


@pytest.mark.parametrize("read", [find_board, read_suite])
@pytest.mark.parametrize(
    "text", ["a = " + "[" * 5000, "a." * 20 + "a = 1", "a." * 400_000 + "a = 1"], ids=["arrays", "tables", "key"]
)
def test_deep_toml_is_refused(read, text, tmp_path):
    (path := tmp_path / "deep.toml").write_text(text)
    with pytest.raises(Refusal, match="deeper than the limit of 16"):
        read(path)


@pytest.mark.parametrize(
    "line",
    [
        *(f"{key} = {2**62}" for key in ("wait_states", "line_bytes", "cache_bytes")),
        "npu_timing = { bytes_per_cycle = 1e-320, burst_bytes = 1, read_latency = 1, write_latency = 1 }",
    ],
)
def test_figures_that_the_emulator_cannot_hold_are_refused(line, tmp_path):
    (path := tmp_path / "board.toml").write_text(f'extends = "corstone-300"\n[[memory]]\nname = "sram"\n{line}')
    with pytest.raises(Refusal, match=f"memory sram: `{line.split()[0]}`"):
        find_board(path)


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (find_board, "clock_hz = 0x1" + "0" * 16, "more than 64 bits"),
        (find_board, "memory = [" + "{}," * 65 + "]", "more memories than the limit of 64"),
        (find_board, f'extends = "microbit"\ninert_pages = {[0] * 257}', "`inert_pages`.* <= 256"),
        (read_suite, f"[[case]]\nmodel = '*'\nboards = {['host'] * 400}\noptions = {[{}] * 400}", "limit of 100,000"),
    ],
    ids=["integer", "memories", "pages", "cases"],
)
def test_too_much_in_toml_is_refused(read, text, message, tmp_path):
    (path := tmp_path / "much.toml").write_text(text)
    with pytest.raises(Refusal, match=message):
        read(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"P5 9000 9000 255 ", "more pixels than the limit of 67,108,864"),
        (b"P5 90000 90000 255 ", "more pixels than the limit of 67,108,864"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 3 2\n", "not an image"),  # Pillow would start Ghostscript
    ],
)
def test_a_huge_or_foreign_picture_is_refused(content, message, tmp_path):
    (path := tmp_path / "a.png").write_bytes(content)
    with pytest.raises(Refusal, match=message):
        READERS["image"].use(path)


def test_true_classes_are_measured_before_they_are_read(tmp_path):
    (path := tmp_path / "truth.npy").write_bytes(header("i1", (2**40,)))
    with pytest.raises(Refusal, match="limit of 256 MiB"):
        Classifier(SCORES, None).read_truth(path, SampleSet([PORT], "input"))


@pytest.mark.parametrize(("dtype", "value"), [("float32", 1e300), ("int64", 2.0**63), ("int32", np.inf), ("bool", 2)])
def test_a_value_that_the_port_cannot_hold_is_refused(dtype, value):
    port = microkiln.Port("x", microkiln.Tensor("x", microkiln.TensorType(dtype, (1,))))
    with pytest.raises(Refusal, match=f"must hold {dtype} values"):
        SampleSet([port], "input").add(np.array([value]))


def test_too_many_parts_of_an_image_are_refused(folder):
    (content,) = READERS["elf"].examples(folder)
    elf = ELFFile(io.BytesIO(content))
    symbol_bytes = elf["e_shoff"] + elf["e_shentsize"] * elf.get_section_index(".symtab") + 20
    for at, word, message in ((symbol_bytes, 2**24, "symbols, above the limit"), (48, 20_000, "limit of 10,000")):
        (path := folder / "a.elf").write_bytes(content[:at] + struct.pack("<I", word) + content[at + 4 :])
        with pytest.raises(Refusal, match=message):
            Image.read(path)


def test_a_long_cell_of_digits_takes_no_time(tmp_path):
    (path := tmp_path / "samples.csv").write_text("1,2,3\n" + "9" * 130_000 + "x,5,6\n")
    with pytest.raises(Refusal, match="not a plain number"):
        READERS["csv"].use(path)


def test_a_long_line_of_boards_is_refused(tmp_path):
    for number in range(20):
        (tmp_path / f"{number}.toml").write_text(f'extends = "{number + 1}.toml"')
    with pytest.raises(Refusal, match="limit of 16 files"):
        find_board(tmp_path / "0.toml")


def test_build_attributes_of_no_length_come_to_an_end(folder):
    content = bytearray(*READERS["elf"].examples(folder))
    at = ELFFile(io.BytesIO(content)).get_section_by_name(".ARM.attributes")["sh_offset"] + 1
    content[at : at + 5] = b"\0\0\0\0x"
    (path := folder / "a.elf").write_bytes(content)
    assert not Image.read(path).is_armv8_1m


def test_a_layer_past_its_instruction_budget_is_stopped(monkeypatch):
    monkeypatch.setattr("microkiln.workflows.execution.simulate.instruction_limit", lambda layer: 10)
    with pytest.raises(CheckFailed, match="above its limit of 10\\)"):
        microkiln.run(EXAMPLE, "generic-m0plus", samples=200)
