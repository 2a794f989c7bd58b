"""Refuses, before any work, a command whose outputs would replace its inputs, a model or each other."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from microkiln.compiler.frontends import c_array
from microkiln.compiler.project.manifest import MANIFEST
from microkiln.errors import Refusal
from microkiln.simulator.building.files import Identity, identity
from microkiln.workflows.files.caches import REPRODUCTION_FILES, mark_used
from microkiln.workflows.files.inputs import Inputs, paths_in
from microkiln.workflows.files.saving import is_stream
from microkiln.workflows.options import ALL_OPTIONS

_OUTPUTS = [spec for spec in ALL_OPTIONS.values() if spec.writes]
_MODEL_SUFFIXES = (".tflite", ".onnx", *c_array.SUFFIXES)
_PROJECT_SUFFIXES = (".c", ".h", ".s", ".ld", ".tflite", ".tar", ".pack", ".pdsc")
_HEAD_BYTES = 8192


@dataclass(frozen=True)
class Output:
    option: str
    path: Path


def protect_inputs(**arguments: object) -> None:
    """Takes a command's arguments by the names that `run` has for them, and ignores those that name no file."""
    for model in paths_in(arguments.get("model")):
        mark_used(model.parent)
    if outputs := checked_outputs(arguments):
        (inputs := Inputs()).add_arguments(arguments)
        require_apart(inputs, outputs)


def protect_project(directory: Path, dump: str | None) -> None:
    """The dump is written before the project's files are known, so it may have no name that a project uses."""
    if not dump or dump == "-":
        return
    path, project = Path(os.path.realpath(dump)), identity(directory)
    pages = {each.stem.casefold() for each in Path(str(files("microkiln.templates")), "projects").rglob("*.j2")}
    is_taken = path.name.casefold() in {*pages, MANIFEST} or path.suffix.lower() in _PROJECT_SUFFIXES
    if identity(path) == project or (is_taken and project in map(identity, path.parents)):
        raise _refusal(Output("--dump-offloads", Path(dump)), f"is a name that the project in {directory} may need")


def checked_outputs(arguments: Mapping[str, object]) -> list[Output]:
    """The files that the arguments ask for. None may replace a model, even one that the command does not read."""
    outputs: list[Output] = []
    for spec in _OUTPUTS:
        if spec.prints and str(arguments.get(spec.name)) == "-":
            continue
        for path in paths_in(arguments.get(spec.name)):
            if spec.writes == "reproduction":
                outputs += reproduction_outputs(spec.flag, path)
            elif kind := _protected_kind(path, spec.writes == "text"):
                raise _refusal(Output(spec.flag, path), f"would replace {kind}")
            else:
                outputs.append(Output(spec.flag, path))
    return outputs


def reproduction_outputs(option: str, folder: Path) -> Iterator[Output]:
    return (Output(option, folder / name) for name in REPRODUCTION_FILES)


def require_apart(inputs: Inputs, outputs: Iterable[Output]) -> None:
    taken: dict[Identity, Output] = {}
    for output in outputs:
        key, is_added_to = identity(output.path), is_stream(output.path)
        if is_added_to and not output.path.is_file():  # a terminal or a pipe
            continue
        if key in inputs.files:
            raise _refusal(output, f"would replace {inputs.files[key]}")
        if folder := inputs.folder_reading(output.path):
            raise _refusal(output, f"would be read as a sample of {folder} next time")
        if (other := taken.setdefault(key, output)) is not output and not (is_added_to and is_stream(other.path)):
            raise _refusal(output, f"is also the file of {other.option}")


def _protected_kind(path: Path, is_text: bool) -> str | None:
    """Names what the path holds now, if this kind of output could not have written it."""
    with suppress(OSError, ValueError):
        if path.is_file() and not is_stream(path):
            with path.open("rb") as file:
                head = file.read(_HEAD_BYTES)
            is_named_so = any(each.suffix.lower() in _MODEL_SUFFIXES for each in (path, path.resolve()))
            if is_named_so or head[4:8] == b"TFL3" or head[:1] == b"\x08":  # the tag of ONNX's first field
                return "a model"
            if is_text and _is_binary(head):
                return "a file that is not text"
    return None


def _is_binary(head: bytes) -> bool:
    """A NUL alone does not make a file binary, as a name in our own report may hold one."""
    return b"\0" in head and "\N{REPLACEMENT CHARACTER}" in head.decode(errors="replace")[:-1]


def _refusal(output: Output, problem: str) -> Refusal:
    return Refusal("would-overwrite", f"{output.option}: {output.path} {problem}; choose another path")
