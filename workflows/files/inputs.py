"""Finds the files that a command reads, with those that they refer to.

A file that cannot be read is left for its own reader to report.
"""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from microkiln.boards.toml import parse_toml
from microkiln.compiler.ir.verifier import InvalidGraph
from microkiln.simulator.building.files import Identity, identity
from microkiln.text_files import read_text
from microkiln.workflows.extensions import PACKAGE
from microkiln.workflows.options import ALL_OPTIONS
from microkiln.workflows.samples.files import is_sample

_SAMPLES = {name: spec.reads for name, spec in ALL_OPTIONS.items() if spec.reads}


@dataclass
class Inputs:
    """Maps each file to words for a message, such as "the model a.tflite"."""

    files: dict[Identity, str] = field(default_factory=dict)
    sample_folders: dict[Identity, str] = field(default_factory=dict)
    _seen: set[tuple[str, Path]] = field(default_factory=set)  # a suite's cases share most of their files

    def add(self, path: Path, what: str) -> None:
        self.files.setdefault(identity(path), f"{what} {path}")

    def add_arguments(self, arguments: Mapping[str, object]) -> None:
        """Takes a command's arguments by the names that `run` has for them."""
        for path in self._new("model", arguments.get("model")):
            self._add_model(path)
        for path in self._new("board", arguments.get("board")):
            if path.suffix.lower() == ".toml" or not isinstance(arguments["board"], str):
                self._add_board(path)
        named = [*filter(None, os.environ.get("MICROKILN_EXTENSIONS", "").split(os.pathsep))]
        for path in self._new("extension", [*paths_in(arguments.get("extension")), *named]):
            self._add_extension(path)
        for key, what in _SAMPLES.items():
            if isinstance(given := arguments.get(key), str | os.PathLike):  # a list holds values, not paths
                for path in self._new(key, given):
                    self._add_samples(path, what, has_classes=key == "truth")

    def folder_reading(self, path: Path) -> str | None:
        """The folder of samples that would count a new file there as one of them."""
        real = Path(os.path.realpath(path))
        if self.sample_folders and is_sample(real):
            for each in (real, *real.parents):
                if each.name.startswith("."):
                    break
                if found := self.sample_folders.get(identity(each.parent)):
                    return found
        return None

    def _new(self, kind: str, given: object) -> Iterator[Path]:
        for path in paths_in(given):
            if (kind, path) not in self._seen:
                self._seen.add((kind, path))
                yield path

    def _add_model(self, path: Path) -> None:
        self.add(path, "the model")
        with suppress(OSError, InvalidGraph):
            if path.is_file() and path.suffix.lower() != ".tflite" and find_spec("onnx"):
                from microkiln.compiler.frontends.onnx.external import external_files

                for each in external_files(path):
                    self.add(each, "the model's external data")

    def _add_board(self, path: Path) -> None:
        if identity(path) not in self.files:
            self.add(path, "the board file")
            with suppress(OSError, ValueError):
                base = parse_toml(read_text(path)).get("extends") if path.is_file() else None
                if isinstance(base, str) and base.lower().endswith(".toml"):
                    self._add_board(path.parent / base)

    def _add_extension(self, folder: Path) -> None:
        """An extension's package may also import the modules and packages beside it."""
        packages = {folder / PACKAGE, *(start.parent for start in folder.glob("*/__init__.py"))}
        inside = (path for package in packages for _, files in _walk(package) for path in files)
        for path in (*inside, *folder.glob("*.py")):
            self.add(path, "the extension's file")

    def _add_samples(self, path: Path, what: str, has_classes: bool) -> None:
        self.add(path, what)
        for folder, files in _walk(path):
            self.sample_folders.setdefault(identity(folder), f"{what} {path}")
            for each in files:
                if is_sample(each) or (has_classes and each.suffix.lower() == ".txt"):
                    self.add(each, what)


def paths_in(given: object) -> list[Path]:
    """The paths in an argument, which may also be bytes, a graph, a board or a list."""
    listed = given if isinstance(given, Collection) and not isinstance(given, str | bytes | bytearray) else [given]
    return [Path(each) for each in listed if isinstance(each, str | os.PathLike) and os.fspath(each)]


def _walk(top: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Yields each folder once with its files. It follows links, and skips what is hidden."""
    visited: set[Identity] = set()
    for name, folders, files in os.walk(top, followlinks=True):
        if (key := identity(folder := Path(name))) in visited:
            folders.clear()
            continue
        visited.add(key)
        folders[:] = (each for each in folders if not each.startswith("."))
        yield folder, [folder / each for each in files if not each.startswith(".")]
