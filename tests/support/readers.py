"""Each kind of file that users give us: good examples, damage, and a call that takes it as far as is cheap."""

import io
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import PIL.Image

import microkiln
from microkiln.compiler.frontends import c_array
from microkiln.compiler.ir.tensor import Quantization
from microkiln.errors import CheckFailed, Refusal
from microkiln.workflows.samples import SampleSet
from microkiln.workflows.samples.classes import Classifier
from microkiln.workflows.suites.cases import read_suite
from microkiln.workflows.suites.lock import drifts, layer_changes, read_lock
from tests.support import stream_damage, tflite_damage
from tests.support.environment import CASES, ROOT
from tests.support.mutation import mutated, reworded, survives

FIXTURES = ROOT / "tests" / "fixtures"
MODEL = CASES / "dense_no_bias.tflite"
BOARDS = ("host", "mps2-an386", "mps3-an547", "generic-m0plus", "corstone-300", "riscv32-virt", "corstone-300")
ONE_RUN_IN = 10  # of the models that compile
PORT = microkiln.Port("x", microkiln.Tensor("x", microkiln.TensorType("int8", (1, 2, 3), Quantization((0.5,), (0,)))))
SCORES = microkiln.Tensor("y", microkiln.TensorType("int8", (1, 6), Quantization((0.5,), (0,))))
_TABLES = [b'a;b;c\n1,0;2;3\n"4";5;6\n', b"1,2,3,4,5,6\n", b"sep=|\n# note\n|0|1|2|label\n0|1.5|2|3|a\n1|4|5e-1|6|b\n"]
_LABELS = [b"0 a\n1 b\n2 c\n3 d\n4 e\n5 f\n", b"0\n5\n2.0\n", b'id,label\n"1",a\n2,B\n3,3\n']
_ORIENTATION = 0x0112  # an EXIF tag


class Reader(NamedTuple):
    name: str  # of its file
    examples: Callable[[Path], Iterable[bytes]]
    use: Callable[[Path], object]
    mutate: Callable[[bytes, int], bytes]
    blind: int = 10  # of 32 changes, those that the fuzzer makes by itself
    is_run: bool = False  # then a failed check is as good as a refusal

    def accepts(self, content, folder):
        """Anything but a refusal is raised."""
        (path := folder / self.name).write_bytes(content)
        try:
            return self.use(path) is not False
        except (Refusal, CheckFailed) if self.is_run else Refusal:  # noqa: B030
            return False


def prepare(folder):
    """The folder for `accepts`, with the files that the examples refer to."""
    (folder / "cases").mkdir()
    for path in CASES.glob(f"{MODEL.stem}.*"):
        shutil.copy(path, folder / "cases")
    return shutil.copytree(FIXTURES, folder / "fixtures")


def as_npy(array):
    np.save(content := io.BytesIO(), array)
    return content.getvalue()


def as_npz(member, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(content := io.BytesIO(), "w", compression) as archive:
        archive.writestr(zipfile.ZipInfo("x.npy"), member, compression)
    return content.getvalue()


# Examples


def _arrays(_folder):
    values = np.arange(24).reshape(4, 2, 3)
    return [as_npy(each) for each in (values.astype("i1"), np.asfortranarray(values, ">f4"), values[0] > 2)]


def _archives(folder):
    return [as_npz(each, way) for each in _arrays(folder) for way in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)]


def _pictures(_folder):
    picture = PIL.Image.fromarray(np.random.default_rng(0).integers(0, 256, (5, 7), np.uint8))
    (exif := PIL.Image.Exif())[_ORIENTATION] = 6
    forms = product(("RGB", "L"), ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "PPM"))
    for mode, form in (*forms, *product(("I;16", "P"), ("PNG", "TIFF"))):
        picture.convert(mode).save(content := io.BytesIO(), form, exif=exif)
        yield content.getvalue()


def _fixture(name):
    return lambda _folder: [(FIXTURES / name).read_bytes()]


def _boards(_folder):
    return [path.read_bytes() for path in (FIXTURES / "board.toml", *sorted(ROOT.glob("boards/catalog/*.toml")))]


def _images(folder):
    return [microkiln.build(folder / "project").read_bytes()]


def _c_arrays(_folder):
    numbers = ", ".join(map(hex, MODEL.read_bytes()[:40]))
    yield numbers.encode()
    yield f'#include "a.h"\n/* {{ */ const char m[] = {{{numbers}, // }}\n}};\n'.encode()
    yield rb'const char m[] = "\x1c\0\0\0" "TFL3\n\\\"\177";'


def _graphs(folder):
    for content in tflite_damage.examples(folder):
        with suppress(Refusal):
            if len(text := str(microkiln.load(content))) < 4000:
                yield text.encode()


# Uses


def _samples(path):
    return SampleSet([PORT], "input").add(path).arrays()


def _classes(path):
    """As the names of classes, or else as the true class of each sample."""
    samples = SampleSet([PORT], "input").add(np.zeros((3, 2, 3), "i1"))
    try:
        return Classifier(SCORES, path).top_classes(*samples.arrays(), samples)
    except Refusal:
        return Classifier(SCORES, [*"abcdef"]).read_truth(path, samples)


def _firmware(path):
    return microkiln.run(path, "generic-m0plus", timeout=0.2)


def _board(path):
    return microkiln.compile(MODEL, path)


def _lock(path):
    (good,) = read_lock(FIXTURES / "suite.lock").values()
    return [(list(drifts(record, good, 0.01)), layer_changes(record, good)) for record in read_lock(path).values()]


def _manifest(path):
    with mock.patch("microkiln.simulator.building.toolchain.Toolchain.firmware", side_effect=StopIteration):
        try:
            microkiln.build(path.parent)
        except StopIteration:
            return


def _model(path, read=Path):
    """Its bytes choose the board, and whether it is run, so that a fault shows again."""
    number = zlib.crc32(path.read_bytes())
    is_run = number % ONE_RUN_IN == 0 and shutil.which("gcc") is not None  # the sanitizers are gcc's
    return survives(read(path), BOARDS[number % len(BOARDS)], run=is_run)


def _graph(path):
    return _model(path, lambda path: microkiln.parse_graph(path.read_bytes().decode(errors="replace")))


def _vela_file(path):
    return microkiln.compile(path, "corstone-300"), microkiln.estimate(path)


# Damage


def _either(content, seed):
    return (mutated if seed % 2 else reworded)(content, seed)


def _mostly(by_structure, by_bytes):
    return lambda content, seed: (by_structure if seed % 8 else by_bytes)(content, seed)


def _bytewise(content, seed):
    """For formats that are not made of words."""
    generator, data = np.random.default_rng(seed), bytearray(content)
    data[generator.integers(len(data))] = generator.choice([0, 1, 2, 7, 12, 14, 127, 255])
    return bytes(data)


def _with_checksums(content, seed):
    """A PNG's reader would refuse any change without them."""
    data, at = bytearray(_bytewise(content, seed)), 8
    while data.startswith(b"\x89PNG") and (end := at + 8 + int.from_bytes(data[at : at + 4])) + 4 <= len(data):
        data[end : end + 4], at = zlib.crc32(data[at + 4 : end]).to_bytes(4), end + 4
    return bytes(data)


def _at_the_ends(content, seed):
    """An image's headers and symbols. Most of what lies between is debugging information, which nothing reads."""
    changed = mutated(content[:200] + content[200:][-4000:], seed)
    return changed[:200] + content[200:-4000] + changed[200:]


def _onnx(function):
    """Without the package, a test is skipped only when it gets here."""
    return lambda *arguments: getattr(import_module("tests.support.onnx_damage"), function)(*arguments)


READERS = {
    "npy": Reader("samples.npy", _arrays, _samples, _either),
    "npz": Reader("samples.npz", _archives, _samples, _bytewise),
    "csv": Reader("samples.csv", lambda _: _TABLES, _samples, _either),
    "bin": Reader("samples.bin", lambda _: [bytes(12)], _samples, lambda content, seed: content[: seed % 13]),
    "image": Reader("sample.png", _pictures, _samples, _with_checksums),
    "labels": Reader("labels.csv", lambda _: _LABELS, _classes, _either),
    "elf": Reader("firmware.elf", _images, _firmware, _at_the_ends, blind=1, is_run=True),
    "board": Reader("other.toml", _boards, _board, reworded),
    "suite": Reader("suite.toml", _fixture("suite.toml"), read_suite, reworded),
    "lock": Reader("suite.lock", _fixture("suite.lock"), _lock, reworded),
    "manifest": Reader("project/microkiln.json", _fixture("project/microkiln.json"), _manifest, reworded),
    "c-array": Reader("model.h", _c_arrays, lambda path: c_array.array_in(path.read_bytes()), _either),
    "graph": Reader("graph.txt", _graphs, _graph, reworded, blind=4),
    "onnx": Reader("model.onnx", _onnx("examples"), _model, _mostly(_onnx("damaged"), _bytewise), blind=2),
    "tflite": Reader("model.tflite", tflite_damage.examples, _model, _mostly(tflite_damage.damaged, mutated), blind=2),
    "vela": Reader("model.tflite", stream_damage.files, _vela_file, stream_damage.damaged_file, blind=2, is_run=True),
    "stream": Reader("stream.bin", stream_damage.streams, stream_damage.run, stream_damage.damaged, 2, is_run=True),
}
