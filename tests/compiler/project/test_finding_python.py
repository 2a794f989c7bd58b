"""Plain make and CMake, for a user whose PATH does not have microkiln's environment."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import microkiln
from tests.support.environment import EXAMPLE, needs_make
from tests.support.projects import call, console_of, contents, needs_cmake

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")

BOARD = "mps2-an386"
KINDS = [pytest.param("make", marks=needs_make), pytest.param("cmake", marks=[needs_make, needs_cmake])]
STEPS = {"make": [["make"]], "cmake": [["cmake", "-S", ".", "-B", "build"], ["cmake", "--build", "build"]]}


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def tools(tmp_path, monkeypatch):
    """A folder at the head of a PATH that has no microkiln, and whose python3 has none either."""
    folder = script(tmp_path / "my tools" / "python3", "exit 1").parent
    others = (each for each in os.get_exec_path() if not Path(each, "microkiln").exists())
    monkeypatch.setenv("PATH", os.pathsep.join([str(folder), *others]))
    monkeypatch.delenv("PYTHON", raising=False)
    return folder


def written(kind, tmp_path):
    return microkiln.compile(EXAMPLE, BOARD, project=kind).write(tmp_path / "my project")


def require_builds(kind, folder):
    for step in STEPS[kind]:
        call(folder, *step)
    assert console_of(folder / "build" / "firmware.elf", BOARD) == "PASS\n"
    assert (folder / "build" / "firmware.hex").exists()


@pytest.mark.parametrize("kind", KINDS)
def test_the_python_that_wrote_the_project_is_used(kind, tools, tmp_path, monkeypatch):
    python = script(tmp_path / "Zoë's  #1 $env" / "python", f'exec "{sys.executable}" "$@"')
    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", str(python))
        folder = written(kind, tmp_path)
    require_builds(kind, folder)


@pytest.mark.parametrize("kind", KINDS)
def test_a_clone_says_what_to_do_and_then_finds_microkiln_on_the_path(kind, tools, tmp_path):
    folder = written(kind, tmp_path)
    shutil.rmtree(folder / ".microkiln")
    done = subprocess.run(STEPS[kind][0], cwd=folder, capture_output=True, text=True)
    assert done.returncode
    assert "Put it on the PATH, or run `microkiln build .` here once" in " ".join(done.stderr.split())

    (folder / ".microkiln").mkdir()
    (folder / ".microkiln" / "python").write_text("/of/another/computer")
    script(tools / "microkiln", f'exec "{sys.executable}" -m microkiln "$@"')
    require_builds(kind, folder)


@needs_make
def test_build_tells_a_clone_where_python_is(tools, tmp_path):
    folder = written("make", tmp_path)
    shutil.rmtree(folder / ".microkiln")
    call(folder, "make", "clean")  # which needs none
    microkiln.build(folder)
    assert f'"{sys.executable}" -m ziglang' in call(folder, "make", "--dry-run")


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize("kind", ["make", "cmake"])
def test_git_takes_no_file_with_a_path_of_this_computer(kind, tmp_path):
    folder = written(kind, tmp_path)
    call(folder, "git", "init", "--quiet")
    names = call(folder, "git", "ls-files", "--others", "--exclude-per-directory=.gitignore").split()
    assert {"microkiln.json", "README.md"} < set(names)
    assert not [name for name in names if os.fsencode(sys.prefix) in (folder / name).read_bytes()]
    assert set(names) <= contents(folder).keys()
