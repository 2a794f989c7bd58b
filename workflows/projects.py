"""Compiling models to a project, and building a project that was written."""

import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack, cast

import msgspec

from microkiln.boards import Board, BoardSource, PlaceOption, find_board
from microkiln.boards.flags import DEFAULT_FLAGS, gcc_program, target_flags
from microkiln.boards.lookup import board_of, with_core, with_place
from microkiln.compiler.frontends import ModelSource
from microkiln.compiler.ir.graph import Graph
from microkiln.compiler.project.bundle import Bundle, Model
from microkiln.compiler.project.firmware import MAIN
from microkiln.compiler.project.kinds import BUILDABLE, emit_project, require_kind
from microkiln.compiler.project.manifest import MANIFEST, Manifest, is_inside
from microkiln.compiler.project.project import Project
from microkiln.compiler.project.self_test import REFERENCE
from microkiln.errors import InternalError, Refusal
from microkiln.simulator.programming import write_images
from microkiln.simulator.toolchain import Toolchain
from microkiln.workflows.compiling import CompilerOptions, compile_program, load_model
from microkiln.workflows.engine import CompileEngine
from microkiln.workflows.npu import NPU_MODEL, segments, with_npu
from microkiln.workflows.saving import save

# These name files of this computer, or change nothing in a project.
_UNRECORDED = ("name", "extension", "dump_offloads", "check_passes", "print_")


def compile(
    model: ModelSource | Sequence[ModelSource],
    board: BoardSource,
    *,
    project: str = "make",
    npu: str | None = None,
    memory_mode: str | None = None,
    place: PlaceOption = None,
    core: str | None = None,
    toolchain: str = "zig",
    **options: Unpack[CompilerOptions],
) -> Project:
    """The project's files, in memory. The same models and options always give the same bytes.

    For a list of models, `name` is a list too. `core` replaces the board's.
    """
    require_kind(project)
    found = with_place(with_core(find_board(board), core), place)
    sources = list(model) if isinstance(model, list | tuple) else [cast(ModelSource, model)]
    names = _names(sources, options)
    graphs = [load_model(source, options) for source in sources]
    found, models = _with_one_npu(found, graphs, npu, memory_mode), []
    for graph, name in zip(graphs, names, strict=True):
        own: CompilerOptions = {**options, "name": name}
        program = compile_program(graph, found, CompileEngine.get(), False, project == "tflite", **own)
        models.append(Model(program, graph, REFERENCE if graph.has_reference else NPU_MODEL))
    label = board.name if isinstance(board, Board) else Path(board).name
    given = {**options, "board": label, "npu": npu, "memory_mode": memory_mode, "place": place, "core": core}
    return emit_project(project, Bundle(tuple(models), toolchain, _recorded(given)))


def _names(sources: Sequence[ModelSource], options: CompilerOptions) -> list[str | None]:
    given: str | Sequence[str] | None = options.get("name")
    names: list[str | None] = [given] if isinstance(given, str) else [*(given or ())]
    if not sources or len(names) not in (0, len(sources)):
        raise Refusal(
            "usage", f"give --name once for each model, or not at all; here are {len(names)} for {len(sources)}"
        )
    if sources[1:] and options.get("dump_offloads") not in (None, "", "-"):
        raise Refusal("usage", "with several models, --dump-offloads can only print them; give it -")
    return names or [None] * len(sources)


def _with_one_npu(board: Board, graphs: Sequence[Graph], npu: str | None, memory_mode: str | None) -> Board:
    """A model that Vela compiled decides for the others."""
    for graph in sorted(graphs, key=lambda graph: not segments(graph)):
        board = with_npu(board, graph, npu, memory_mode)
        npu = board.npu.name if board.npu else None
    return board


def _recorded(options: Mapping[str, object]) -> dict[str, Any]:
    def plain(value: object) -> object:
        if isinstance(value, str):  # a file's name need not be Unicode
            return value.encode(errors="replace").decode()
        return sorted(value) if isinstance(value, set | frozenset) else value

    kept = {
        key: plain(value)
        for key, value in options.items()
        if not key.startswith(_UNRECORDED) and (value or (value is not False and value == 0))
    }
    kept.setdefault("optimize", "balanced")
    return dict(msgspec.to_builtins(kept, enc_hook=str, order="sorted"))


def build(directory: str | os.PathLike[str], *, toolchain: str | None = None) -> Path:
    """Builds a written `make` or `cmake` project with neither tool, and returns its image's path."""
    folder = Path(directory)
    manifest = Manifest.read(folder)
    if manifest.project not in BUILDABLE:
        raise Refusal(
            "usage", f"{folder} holds a project of the kind {manifest.project}; its README says how to build it"
        )
    for name in filter(None, (*manifest.sources, manifest.linker_script)):
        if not is_inside(name) or not os.path.isfile(folder / name):  # noqa: PTH113, for a name that is too long
            raise Refusal(
                "unreadable-project", f"{folder / MANIFEST} lists {name!r}, which is not a file of the project"
            )
    own = sorted(path.relative_to(folder).as_posix() for path in folder.glob("app/*.[cS]"))
    sources = [*(name for name in manifest.sources if name != MAIN or "app/main.c" not in own), *own]
    definition = manifest.board_definition
    board = board_of(definition, str(folder / MANIFEST)) if definition else find_board(manifest.board)
    builder = Toolchain(toolchain or manifest.toolchain, board, (*DEFAULT_FLAGS, "-iquote", "model"))
    try:
        for stale in ("hex", "bin", "external.bin"):
            (folder / "build" / f"firmware.{stale}").unlink(missing_ok=True)
        image = builder.firmware(folder, sources, manifest.linker_script)
        if not board.is_host:
            write_images(image)
        save(folder / "build" / "compile_commands.json", _compile_commands(folder, sources, builder))
    except InternalError as error:
        if missing := re.search(r"undefined .*?(microkiln_custom_\w+)", error.message):
            raise Refusal(
                "missing-function", f"nothing defines {missing[1]}; put its C file in {folder / 'app'}"
            ) from None
        raise
    except OSError as error:
        raise Refusal("unwritable-output", f"cannot build in {folder}: {error.strerror}") from None
    return image


def _compile_commands(folder: Path, sources: Sequence[str], builder: Toolchain) -> str:
    program = [sys.executable, "-m", "ziglang", "cc"] if builder.name == "zig" else [gcc_program(builder.board)]
    command = [*program, *target_flags(builder.board, builder.name), *builder.flags, "-c"]
    entries = [
        {"directory": str(folder.absolute()), "file": name, "arguments": [*command, name, "-o", f"build/{name}.o"]}
        for name in sources
    ]
    return json.dumps(entries, indent=2) + "\n"
