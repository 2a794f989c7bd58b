"""Names from files stay text, wherever they are written."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt

import microkiln
from microkiln.cli.main import main
from microkiln.compiler.project.kinds import KINDS
from microkiln.compiler.project.tflite.builtins import as_builtin
from microkiln.compiler.project.tflite.flatbuffer import serialize
from microkiln.workflows.checking.reproduction import Reproducer
from microkiln.workflows.suites.lock import lock_path, read_lock
from tests.support.environment import needs_make
from tests.support.projects import build_with, call, console_of, needs_cmake

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs files with such names")

FILE = "-a*\"'`ZZ`$(ZZ)${ZZ};\\ #%&|<zz>]]>[red]{{zz}}\x1b[2J\u202eü\nZZ"
NAME = f"*/ ZZ /* [/zz] </td>\r\0{FILE}??/\\"
M0 = "generic-m0plus"


def graph_named(name):
    text = "graph g\ninput %x: int8[1,4] q(0.5, 0)\n%y: int8[1,4] q(0.5, 0) = ADD(%x, %x)\noutput %y\n"
    (node,) = (graph := microkiln.parse_graph(text)).nodes
    x, y = replace(node.inputs[0], name=name), replace(node.output, name=f"{name}2")
    ports = {"inputs": (microkiln.Port(f"{name}3", x),), "outputs": (microkiln.Port(f"{name}4", y),)}
    return replace(graph, nodes=(replace(node, inputs=(x, x), outputs=(y,)),), **ports)


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / FILE).mkdir()
    graph = graph_named(NAME)
    (folder / f"{FILE}.tflite").write_bytes(serialize(graph.inputs, graph.outputs, [*map(as_builtin, graph.nodes)]))
    (folder / f"{FILE}.toml").write_text(f'extends = "{M0}"\ndescription = {json.dumps(NAME)}')
    return folder


def assert_no_markup(html):
    class Tags(HTMLParser):
        def handle_starttag(self, tag, attributes):
            assert "zz" not in tag and not any("zz" in key for key, _ in attributes)

    assert "&lt;zz&gt;" in html
    Tags().feed(html)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "tflite"])
def test_no_project_holds_a_name_as_it_came(folder, kind):
    base = {"pico-sdk": "raspberry-pi-pico", "esp-idf": "esp32-c3"}.get(kind, "nano33ble")
    (board := folder / f"{FILE}.toml").write_text(f'extends = "{base}"\ndescription = {json.dumps(NAME)}')
    for name, text in microkiln.compile(folder / f"{FILE}.tflite", board, project=kind).files.items():
        assert name.replace("/", "").replace(".", "").replace("-", "").replace("_", "").isalnum()
        if name.endswith(".json"):
            json.loads(text)
        elif isinstance(text, str):
            assert not [part for part in ("*/ ZZ", "\nZZ", "$(ZZ", "${ZZ", "`ZZ", "<zz", "\x1b", "??/") if part in text]


@pytest.mark.parametrize(
    "tool", ["microkiln", pytest.param("make", marks=needs_make), pytest.param("cmake", marks=needs_cmake)]
)
def test_such_a_project_builds_and_passes(folder, tool):
    project = microkiln.compile(
        folder / f"{FILE}.tflite", folder / f"{FILE}.toml", project=tool.replace("microkiln", "make")
    )
    # CMake itself cannot work in a folder with a quote, a semicolon or a newline.
    target = project.write(folder.with_name("a b'ü") if tool == "cmake" else folder / "project")
    assert (
        console_of(microkiln.build(target) if tool == "microkiln" else build_with(tool, target, "zig"), M0) == "PASS\n"
    )


def test_a_boards_name_leaves_xml_and_commands_whole(tmp_path):
    (board := tmp_path / "a--b;c(d).toml").write_text('extends = "nano33ble"')
    pack, make = (microkiln.compile(graph_named("x"), board, project=kind).files for kind in ("cmsis-pack", "make"))
    assert "a--b" in ElementTree.fromstring(pack["microkiln.g.pdsc"]).findtext("description")
    (command,) = (line for line in make["README.md"].splitlines() if "microkiln run" in line)
    assert list(shlex.shlex(command, posix=True, punctuation_chars=True))[-2:] == ["--board", board.name]


def test_tensors_named_like_keywords_and_macros_are_fields_in_c_and_cpp(tmp_path):
    names = ["int", "asm", "namespace", "NULL", "linux", "INT8_MAX", "KEEP", "G_ARENA_BYTES", "MICROKILN_OK", "_Bool"]
    names += ["__LINE__", "workspace", "a.b", "a:b", "A_B", "", "\u4e2d", "1"]
    ports = [f"input %{json.dumps(name)}: int8[4]" for name in names]
    graph = microkiln.parse_graph("\n".join(["graph g", *ports, "output %int"]))
    folder = microkiln.compile(graph, "host", project="mlf").write(tmp_path) / "codegen" / "host"
    compiler = sys.executable, "-m", "ziglang", "cc", "-target", "x86_64-freestanding", "-Iinclude", "-o", "out.o"
    for language, source in (("c", "src/g_lib1.c"), ("c++", "include/tvmgen_g.h")):
        call(folder, *compiler, "-c", "-x", language, source)


@pytest.mark.parametrize(
    ("name", "kind"), [("stdint", "cmake"), ("Arduino", "arduino"), ("profile", "zephyr"), ("tvm", "mlf")]
)
def test_a_name_that_the_platform_has_taken_is_refused(name, kind):
    with pytest.raises(microkiln.MicrokilnError, match="choose another --name"):
        microkiln.compile(graph_named("x"), "nano33ble", project=kind, name=name)


def test_the_terminal_and_the_pages(folder, capfd):
    model, page = folder / f"{FILE}.tflite", folder / "page.html"
    for *command, status in [
        ("inspect", model, 0),
        ("run", model, "--board", folder / f"{FILE}.toml", "--report", page, 0),
        ("estimate", model, "--npu", "ethos-u55-128", "--report", page, 0),
        ("compile", model, "--board", M0, "-o", folder / "project", "--dump-offloads=-", "--print-ir-after=all", 0),
        ("new-extension", "mine", "-o", folder / "extension", 0),
        ("inspect", folder / f"{FILE}.toml", 2),
        ("inspect", model, FILE, 2),
    ]:
        assert main(list(map(str, command))) == status
        lines = "".join(capfd.readouterr()).split("\n")
        assert all(line.isprintable() for line in lines)
        assert status or not any(line.lstrip().startswith("ZZ") for line in lines)
        if page in command:
            assert_no_markup(page.read_text("utf-8"))


def test_a_suites_summaries_and_lock_file(folder, capfd):
    cases = (
        f'[[case]]\nname = {json.dumps(NAME)}\nmodel = "*.tflite"\nboards = "{M0}"\n{more}\n'
        for more in ("", "max_ram = 1")
    )
    (suite := folder / f"{FILE}s.toml").write_text("".join(cases))
    files = {flag: folder / flag for flag in ("junit", "markdown", "report")}
    assert main(["test", str(suite), "--update", "-j1", *(f"--{flag}={path}" for flag, path in files.items())]) == 1
    assert all(
        line.isprintable() and not line.lstrip().startswith("ZZ") for line in "".join(capfd.readouterr()).split("\n")
    )
    assert ["<zz>]]>" in case.get("name") for case in ElementTree.parse(files["junit"]).iter("testcase")] == [True] * 2
    assert_no_markup(files["report"].read_text("utf-8"))
    assert_no_markup(MarkdownIt().enable("table").render(markdown := files["markdown"].read_text("utf-8")))
    assert "\x1b" not in markdown
    assert list(read_lock(lock_path(suite))) == [f"{NAME}[{M0}]"]


def test_a_printed_command_has_the_words_that_were_meant(folder):
    values = [np.zeros((1, 4), np.int8)]
    _, command = Reproducer(FILE, {"reproduction": folder}).save(graph_named(NAME), values, values)
    assert shlex.split(command)[2:5] == [str(folder / "operator.tflite"), "--board", FILE]


def test_a_locale_without_utf8(folder):
    """The file's name is not even UTF-8, and any text file that is opened without an encoding is an error."""
    model = shutil.copy(folder / f"{FILE}.tflite", folder / os.fsdecode(b"\xff\xe4\xb8\xad.tflite"))
    board = shutil.copy(folder / f"{FILE}.toml", folder / os.fsdecode(b"\xff.toml"))
    commands = [
        ["inspect", model],
        [
            "compile",
            model,
            "--board",
            board,
            "-o",
            folder / "\u4e2d",
            "--dump-offloads",
            folder / "offloads",
            "--print-ir-after",
            "all",
        ],
        ["build", folder / "\u4e2d"],
        ["run", model, "--board", M0, "--report", folder / "page.html", "--dump-layers", folder / "layers.npz"],
    ]
    program = (
        "import sys; from microkiln.cli.main import main; words = '\\0'.join(sys.argv[1:]); "
        "sys.exit(max(main(each.split('\\0')) for each in words.split('\\0then\\0')))"
    )
    plain = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONIOENCODING": "cp1252"}
    strict = ["-X", "warn_default_encoding", "-W", "error::EncodingWarning"]
    words = [word for command in commands for word in ("then", *command)][1:]
    done = subprocess.run([sys.executable, *strict, "-c", program, *words], env=os.environ | plain, capture_output=True)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
