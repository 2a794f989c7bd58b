"""Saves the operator at fault as a model of its own, with its inputs and the right answer."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from microkiln.boards import Board, BoardSource
from microkiln.compiler.frontends import load
from microkiln.compiler.ir.graph import Graph
from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.project.tflite.builtins import as_builtin
from microkiln.compiler.project.tflite.flatbuffer import serialize
from microkiln.compiler.reference import evaluate
from microkiln.templates import Template
from microkiln.workflows.files.caches import keep_reproduction
from microkiln.workflows.files.saving import as_npz, save
from microkiln.workflows.options import RunOptions
from microkiln.workflows.options.spec import specs_of
from microkiln.workflows.options.values import changed
from microkiln.workflows.wording import command_line


@dataclass(frozen=True)
class _Script(Template):
    path = "report/reproduce.py.j2"
    graph: str
    samples: str
    arguments: Mapping[str, object]


class Reproducer:
    """Saves reproductions for a run on that board, with those of its options that choose a kernel."""

    def __init__(self, board: BoardSource, options: RunOptions) -> None:
        self._folder = options["reproduction"]
        arguments = {"board": board.name if isinstance(board, Board) else board}
        arguments |= changed(RunOptions, options, lambda spec: spec.chooses_kernel)
        self._arguments = {name: _paths_as_text(value) for name, value in arguments.items()}

    def save(self, graph: Graph, inputs: Sequence[Array], expected: Sequence[Array]) -> tuple[Path, str]:
        """Returns the folder, which is in the cache unless one was given, and a command that runs the reproduction."""
        arrays = {
            f"{side}_{index}": values[None]
            for side, each in (("input", inputs), ("output", expected))
            for index, values in enumerate(each)
        }
        content, samples, script = _as_tflite(graph, inputs), "operator.npz", "reproduce.py"
        model = "operator.tflite" if content else "operator.txt"
        files = {model: content or str(graph).encode(errors="backslashreplace"), samples: as_npz(arrays)}
        if not content:
            files[script] = _Script(model, samples, self._arguments).render().encode(errors="backslashreplace")
        if self._folder:
            folder = Path(self._folder)
            for name, each in files.items():
                save(folder / name, each)
        else:
            folder = keep_reproduction(files)
        if not content:
            return folder, command_line(["python", str(folder / script)])
        given = {**self._arguments, "input": folder / samples, "expect": folder / samples}
        return folder, command_line(["microkiln", "run", str(folder / model), *_flags(given)])


def _paths_as_text(value: object) -> object:
    if isinstance(value, list | tuple):
        return list(map(_paths_as_text, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _as_tflite(graph: Graph, inputs: Sequence[Array]) -> bytes | None:
    """Returns None if the format, or our writer of it, cannot express the graph."""
    with suppress(Exception):
        content = serialize(graph.inputs, graph.outputs, [as_builtin(node) for node in graph.nodes])
        pairs = zip(evaluate(load(content), inputs), evaluate(graph, inputs), strict=True)
        if all(np.array_equal(*pair, equal_nan=True) for pair in pairs):
            return content
    return None


def _flags(arguments: Mapping[str, object]) -> list[str]:
    words, specs = [], specs_of(RunOptions)
    for name, value in arguments.items():
        flag = specs[name].flag if name in specs else f"--{name}"
        if name == "target_options" and isinstance(value, Mapping):
            for backend, options in value.items():
                words += [f"--target-{backend}-{key.replace('_', '-')}={each}" for key, each in options.items()]
        elif isinstance(value, Mapping):
            words += [word for key, each in value.items() for word in (flag, f"{key}={each}")]
        elif isinstance(value, list | tuple):
            words += [word for each in value for word in (flag, str(each))]
        else:
            words += [flag] if value is True else [flag, str(value)]
    return words
