"""A signal, a closed pipe and a full disk give a clear message, and leave nothing behind."""

import ctypes
import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

import microkiln
from microkiln.boards import find_board
from microkiln.cli.interruption import interruptible
from microkiln.cli.main import main
from microkiln.simulator.building import native
from microkiln.simulator.building.cache import BuildCache
from microkiln.simulator.building.files import temporary_folder
from microkiln.simulator.building.toolchain import Toolchain
from tests.support.environment import CASES, needs_qemu
from tests.support.firmware import build_main

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and resource limits")

MODEL = CASES / "dense_no_bias.tflite"
RUN = ("run", MODEL, "--board", "mps2-an386")
ENDLESS = "for (volatile unsigned i = 0;; i++) {}"


def start(folder, *arguments, largest_file=None, prelude="", stdout=subprocess.DEVNULL):
    """With a folder of its own for temporary files."""

    def prepare():
        import resource

        for number in (signal.SIGINT, signal.SIGHUP):  # a shell's background job may ignore them
            signal.signal(number, signal.SIG_DFL)
        if largest_file:
            resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))

    (folder / "tmp").mkdir(exist_ok=True)
    program = f"import sys\n{prelude}\nfrom microkiln.cli.main import main\nsys.exit(main())"
    return subprocess.Popen(
        [sys.executable, "-B", "-c", program, *map(str, arguments)],
        env=os.environ | {"TMPDIR": str(folder / "tmp"), "MICROKILN_TRACEBACK": ""},
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
        preexec_fn=prepare,
    )


def descendants(process):
    found = []
    for children in Path(f"/proc/{process}/task").glob("*/children"):
        with suppress(OSError):
            found += map(int, children.read_bytes().split())
    return [each for child in found for each in (child, *descendants(child))]


def is_running(process):
    with suppress(OSError):
        return b") Z" not in Path(f"/proc/{process}/stat").read_bytes()
    return False


def interrupt(process, folder, is_ready, number, send=os.kill):
    try:
        while not is_ready():
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.005)
        others = descendants(process.pid)
        send(process.pid, number)
        message = process.communicate(timeout=50)[1]
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
    assert (message.strip(), process.returncode) == ("error: interrupted", 130)
    deadline = time.monotonic() + 5
    while any(map(is_running, others)):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert list((folder / "tmp").iterdir()) == []


def waiting_at(event, text, mark):
    """A prelude that stops at an audit event of Python's."""
    return f"""import os, time
def hook(event, arguments):
    if event == {event!r} and {text!r} in str(arguments[0]) and not os.path.exists({str(mark)!r}):
        os.mkdir({str(mark)!r})
        time.sleep(100)
sys.addaudithook(hook)"""


@pytest.mark.parametrize(("command", "number", "send"), [("run", "SIGINT", "killpg"), ("test", "SIGTERM", "kill")])
def test_while_building(tmp_path, command, number, send):
    name = f"n{time.time_ns()}"  # so that no cache has it
    (suite := tmp_path / "suite.toml").write_text(
        f"[[case]]\nmodel = '{MODEL}'\nboards = 'mps2-an386'\noptions = {{ name = '{name}' }}"
    )
    process = start(tmp_path, *((*RUN, "--name", name) if command == "run" else ("test", suite, "--update")))

    def is_building():
        with suppress(OSError):
            return any(tmp_path.glob("tmp/*/" + "*/" * (command == "test") + "build/.zig"))

    interrupt(process, tmp_path, is_building, getattr(signal, number), getattr(os, send))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["suite.toml", "tmp"]


def test_a_compiler_that_would_never_end_goes_with_its_own_children(tmp_path):
    project = microkiln.compile(MODEL, "mps2-an386").write(tmp_path / "project")
    (project / "app").mkdir()
    (project / "app" / "stuck.c").write_text('#include "pipe"\n')
    os.mkfifo(pipe := project / "app" / "pipe")
    writers = []

    def is_being_read():
        with suppress(OSError):
            writers.append(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK))
        return writers

    interrupt(start(tmp_path, "build", project), tmp_path, is_being_read, signal.SIGHUP)
    os.close(writers[0])
    assert not list(project.glob("build/firmware.*"))


def test_while_importing(tmp_path):
    process = start(tmp_path, *RUN, prelude=waiting_at("import", "click", mark := tmp_path / "mark"))
    interrupt(process, tmp_path, mark.exists, signal.SIGINT)


def test_while_writing_a_file(tmp_path):
    (page := tmp_path / "page.html").write_text("old")
    prelude = waiting_at("os.rename", f"{tmp_path}/.microkiln", mark := tmp_path / "mark")
    process = start(tmp_path, "estimate", MODEL, "--report", page, prelude=prelude)
    interrupt(process, tmp_path, mark.exists, signal.SIGTERM)
    assert (sorted(path.name for path in tmp_path.iterdir()), page.read_text()) == (["mark", "page.html", "tmp"], "old")


@pytest.mark.parametrize("engine", ["unicorn", pytest.param("qemu", marks=needs_qemu)])
def test_while_emulating(tmp_path, engine):
    program = f'int main(void) {{ microkiln_console_write("."); {ENDLESS} }}'
    image = build_main(tmp_path / "firmware", program, "mps2-an386")
    with (console := tmp_path / "console").open("w") as stdout:
        process = start(tmp_path, "run", image, "--board", "mps2-an386", "--engine", engine, stdout=stdout)

    def has_started():
        return console.read_text() if engine == "unicorn" else descendants(process.pid)

    interrupt(process, tmp_path, has_started, signal.SIGTERM)


def test_while_running_on_the_host(tmp_path):
    source = f'int mkdir(const char *, int); void microkiln_exchange(void) {{ mkdir("{tmp_path}/mark", 0); {ENDLESS} }}'
    (tmp_path / "endless.c").write_text(source)
    library = str(Toolchain("zig", find_board("host")).library(tmp_path, ["endless.c"]))
    prelude = (
        f"import microkiln.simulator.building.toolchain as t\nt.Toolchain.library = lambda *_: t.Path({library!r})"
    )
    process = start(tmp_path, "run", MODEL, "--board", "host", prelude=prelude)
    interrupt(process, tmp_path, (tmp_path / "mark").exists, signal.SIGINT)


def test_an_interrupt_that_is_dropped_or_changed_still_counts():
    def signalled():
        signal.raise_signal(signal.SIGTERM)

    reached = []
    with pytest.raises(KeyboardInterrupt), interruptible():
        ctypes.CFUNCTYPE(None)(signalled)()  # as in one of unicorn's hooks
        for _ in range(1000):
            time.sleep(0.01)
        reached.append("the end")
    with pytest.raises(KeyboardInterrupt), interruptible():
        try:
            signalled()
        except KeyboardInterrupt:
            signalled()
            reached.append("the end of tidying")
            raise ImportError from None  # as numpy does
    assert reached == ["the end of tidying"]


def test_an_interrupt_while_tidying(monkeypatch):
    def interrupted(*_, **__):
        monkeypatch.undo()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), temporary_folder() as folder:
        monkeypatch.setattr(shutil, "rmtree", interrupted)
    assert not folder.exists()


@pytest.mark.parametrize(("target", "cause"), [("pipe", "Broken pipe"), ("/dev/full", "No space left on device")])
def test_an_output_that_takes_nothing(tmp_path, target, cause):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as pipe, Path("/dev/full").open("w") as full:
        arguments = ["boards"] if target == "pipe" else ["cache", "--json"]
        process = start(tmp_path, *arguments, stdout=pipe if target == "pipe" else full)
    (message,) = process.communicate()[1].splitlines()
    assert (message.startswith("error: cannot write"), message.endswith(cause), process.returncode) == (True, True, 2)


@pytest.mark.parametrize(("command", "largest_file"), [("compile", 4000), ("run", 200_000)])
def test_a_full_disk(tmp_path, command, largest_file):
    """The larger limit lets the sources through, and stops the toolchain."""
    more = ("-o", tmp_path / "new" / "project") if command == "compile" else ("--name", f"n{time.time_ns()}")
    with start(tmp_path, command, *RUN[1:], *more, largest_file=largest_file) as process:
        message = process.stderr.read()
    assert process.returncode == 2, message
    assert "cannot write" in message
    assert list(tmp_path.rglob("*")) == [tmp_path / "tmp"]
    assert main(list(map(str, (command, *RUN[1:], *more)))) == 0  # no cache was spoilt


def full(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_no_room_for_samples(monkeypatch, capsys):
    monkeypatch.delenv("MICROKILN_TRACEBACK", raising=False)
    monkeypatch.setattr("tempfile.SpooledTemporaryFile.write", full)
    assert main(list(map(str, RUN))) == 2
    assert "cannot write a temporary file or the output: No space left" in capsys.readouterr().err


def test_an_entry_that_cannot_be_finished_leaves_the_cache_empty(monkeypatch, tmp_path):
    monkeypatch.setenv("MICROKILN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(Path, "replace", full)
    (cache := BuildCache()).put("key", b"image")
    assert cache.entries() == []


def test_a_native_library_that_was_cut_short_is_built_again(monkeypatch, tmp_path):
    def build(_self, folder, _sources):
        (folder / "library").write_bytes(b"whole")
        return folder / "library"

    monkeypatch.setenv("MICROKILN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(Toolchain, "library", build)
    native._built(Path(__file__)).write_bytes(b"who")
    assert native._built(Path(__file__)).read_bytes() == b"whole"
