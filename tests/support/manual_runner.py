"""Follows a page of the manual as a reader would, in a process of its own, since a page may load an extension."""

import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from tests.support.manual import ROOT, Page

SOURCE = ("src", "boards", "cli", "compiler", "docs", "simulator", "templates", "tests", "workflows")


def follow(page, folder):
    blocks = [block for block in page.blocks if block.is_run]
    patches = [block.text for block in blocks if block.language == "diff"]
    for name in ("examples", *(SOURCE if patches else ())):
        shutil.copytree(ROOT / name, folder / name, symlinks=True)
    for patch in patches:
        _apply(patch, folder)
    for block in blocks:
        if block.file and not block.is_excerpt:
            (folder / block.file).parent.mkdir(parents=True, exist_ok=True)
            (folder / block.file).write_text(block.body, "utf-8")

    root = folder if patches else ROOT
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, (root / "src", root))),
        "PATH": os.pathsep.join((sysconfig.get_path("scripts"), os.environ["PATH"])),
    }
    command = [sys.executable, "-m", __name__, page.path]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, errors="replace")
    assert done.returncode == 0, done.stdout + done.stderr

    for block in blocks:
        if block.is_excerpt:
            assert shows(f"...{block.body}...", text := (folder / block.file).read_text("utf-8")), text


def shows(shown, text):
    """Whether they are the same, where `...` stands for any text."""
    pattern = ".*".join(map(re.escape, shown.strip().split("...")))
    return bool(re.fullmatch(pattern, re.sub(r" +\n", "\n", text).strip(), re.S))


def _apply(patch, folder):
    for name, hunk in re.findall(r"\+\+\+ (\S+)\n((?:(?!\+\+\+ ).*\n)*)", patch):
        text, lines = (folder / name).read_text("utf-8"), hunk.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
        assert not old or text.count(old) == 1, f"{name} does not have these lines exactly once:\n{old}"
        (folder / name).write_text(text.replace(old, new) if old else text + new, "utf-8")


def _call(words):
    """The exit status and the output. microkiln is imported once for the whole page, which saves a second a command."""
    from microkiln.cli.main import main

    with tempfile.TemporaryFile() as file:
        if words[0] == "microkiln":
            stream = io.TextIOWrapper(file, "utf-8", write_through=True)
            with redirect_stdout(stream), redirect_stderr(stream):
                status = main(words[1:])
        else:
            status = subprocess.run(words, stdout=file, stderr=file).returncode
        file.seek(0)
        return status, file.read().decode(errors="replace")


def _run(page):
    variables = {"__name__": "__main__"}
    for block in (block for block in page.blocks if block.is_run and not block.file):
        if block.language == "python":
            exec(block.text, variables)
        for command, shown in block.commands:
            status, printed = _call(shlex.split(command))
            is_refusal = (shown or "").startswith("error:")
            assert bool(status) == is_refusal, f"`{command}` ended with status {status}:\n{printed}"
            assert shown is None or shows(shown, printed), f"`{command}` printed:\n{printed}"


if __name__ == "__main__":
    _run(Page(Path(sys.argv[1])))
