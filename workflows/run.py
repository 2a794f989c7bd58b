"""The main job: compile, build, emulate, compare."""

import os
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import numpy as np

from microkiln.boards import Board, BoardSource, PlaceOption, find_board
from microkiln.compiler.frontends import ModelSource
from microkiln.compiler.ir.graph import Graph
from microkiln.errors import Refusal
from microkiln.simulator.building.toolchain import Toolchain
from microkiln.workflows.checking.recording import Recording
from microkiln.workflows.checking.runtimes import RUNTIMES
from microkiln.workflows.checking.verdict import Judge
from microkiln.workflows.compiling.engine import CompileEngine
from microkiln.workflows.compiling.models import (
    CompilerOptions,
    TargetChoice,
    chosen_backends,
    compile_models,
    load_model,
)
from microkiln.workflows.compiling.npu import with_npu
from microkiln.workflows.compiling.trial import Trial
from microkiln.workflows.execution.engines import as_emulated, choose_engine, stand_in_notes
from microkiln.workflows.execution.figures import measured, require_within_limits
from microkiln.workflows.execution.harness import Sequencing
from microkiln.workflows.files.protection import protect_inputs
from microkiln.workflows.files.saving import File, save_arrays
from microkiln.workflows.firmware import is_firmware, run_firmware
from microkiln.workflows.progress import Progress, silent
from microkiln.workflows.report.page import write_page
from microkiln.workflows.report.runs import run_section
from microkiln.workflows.results import RunResult
from microkiln.workflows.samples import Samples, SampleSet, misleading_names
from microkiln.workflows.samples.classes import Classifier, Labels, Truth
from microkiln.workflows.samples.conversion import VALUES

# The options that choose an operator's kernel, and so belong in the command for a reproduction.
_KERNEL_OPTIONS = ("target", "target_options", "extension", "optimize", "opt_level", "pass_config", "custom_operators")


def run(
    model: ModelSource,
    board: BoardSource,
    inputs: Samples | None = None,
    *,
    expect: Samples | None = None,
    output: File | None = None,
    samples: int | None = None,
    seed: int = 0,
    tolerance: float | None = None,
    state: str = "carry",
    input_values: str = "auto",
    pixel_range: Sequence[float] | None = None,
    labels: Labels | None = None,
    truth: Truth | None = None,
    reference: str | None = None,
    reference_samples: int = 1000,
    dump_layers: File | None = None,
    reproduction: File | None = None,
    report: File | None = None,
    npu: str | None = None,
    memory_mode: str | None = None,
    place: PlaceOption = None,
    toolchain: str = "zig",
    engine: str | None = None,
    timeout: float | None = None,
    capture: bool = False,
    _progress: Progress = silent,
    _echo: Callable[[bytes], None] | None = None,
    _keeps_report: bool = False,
    **options: Unpack[CompilerOptions],
) -> RunResult:
    """Compares with `expect`, or else with the reference, which a model compiled by Vela lacks. `capture` also
    returns every layer's output, or its first where it has several.

    Given an ELF image in place of a model, it runs that. The arguments with an underscore are the command line's own.
    """
    arguments = {
        "board": board.name if isinstance(board, Board) else os.fspath(board),
        "npu": npu,
        "memory_mode": memory_mode,
        "engine": engine,
        "toolchain": toolchain != "zig" and toolchain,
    } | {key: options.get(key) for key in _KERNEL_OPTIONS}
    reads = {"model": model, "board": board, "inputs": inputs, "expect": expect, "truth": truth, "labels": labels}
    protect_inputs(**reads, output=output, dump_layers=dump_layers, report=report, reproduction=reproduction, **options)
    board = find_board(board)
    _require(
        (samples is None or samples in range(1, 10**6 + 1), f"samples must be from 1 to 1,000,000, not {samples}"),
        (reference_samples >= 1, f"the reference's samples must be 1 or more, not {reference_samples}"),
        (seed >= 0, f"the seed must not be negative, as {seed} is"),
        (0 <= (tolerance or 0) < np.inf, f"the tolerance must be a number from 0 up, not {tolerance}"),
        (timeout is None or 0 < timeout <= 10**6, f"the timeout must be above 0 and up to 1,000,000, not {timeout}"),
        (state in ("carry", "reset"), f"the state must be carry or reset, not {state!r}"),
        (input_values in VALUES, f"the input values must be one of {', '.join(VALUES)}, not {input_values!r}"),
        (pixel_range is None or _is_range(pixel_range), f"the pixel range must be two numbers, not {pixel_range}"),
        (reference in (None, *RUNTIMES), f"there is no reference {reference!r}; choose {', '.join(RUNTIMES)}"),
        (output is None or Path(output).suffix == ".npz", f"the output must be a .npz file, not {output}"),
        (dump_layers is None or Path(dump_layers).suffix == ".npz", f"the layers need a .npz file, not {dump_layers}"),
    )
    if isinstance(model, str | os.PathLike) and is_firmware(Path(model)):
        for_models = (value for key, value in options.items() if key not in TargetChoice.__optional_keys__)
        for_samples = inputs, expect, output, samples, memory_mode, labels, truth, reference, dump_layers, report
        if any(option is not None for option in for_samples) or place or any(for_models):
            raise Refusal("usage", f"{os.fspath(model)} is firmware; samples and compiler options apply only to models")
        board = with_npu(board, None, npu, None)
        return run_firmware(Path(model), board, chosen_backends(board, options), engine, timeout, _echo)

    engine, graph = choose_engine(board, engine), load_model(model, options)
    notes, board = stand_in_notes(board, engine), as_emulated(with_npu(board, graph, npu, memory_mode, place), engine)
    builder, runtime = Toolchain(toolchain, board), RUNTIMES[reference](model, graph) if reference else None
    _progress("Reading samples")
    given = SampleSet(graph.inputs, "input", samples, input_values, pixel_range)
    expected = None if expect is None else SampleSet(graph.outputs, "output", samples).add(expect)
    _fill(given, graph, inputs, expected, samples, seed)
    notes += [*given.notes, *(expected.notes if expected else ())]
    for side, ports, used in (("input", graph.inputs, [inputs]), ("output", graph.outputs, [expect, output])):
        notes += misleading_names(ports, side) if any(each is not None for each in used) else []
    classifier = Classifier(graph.outputs[0].tensor, labels, graph)
    classes = None if truth is None else classifier.read_truth(truth, given)
    notes += classifier.notes

    _progress("Compiling")
    fitted = compile_models([(graph, options.get("name"))], board, CompileEngine.get(), options, toolchain)
    program, notes = fitted.bundle.programs[0], notes + fitted.notes
    trial = Trial(graph, program, options, builder, engine, timeout, _progress)
    resets: Container[int] = range(len(given)) if state == "reset" else {0, *given.files}
    judge, recording = Judge(trial, given, resets, expected, runtime, tolerance, reference_samples), Recording()
    watch = recording.beside(judge.watch, len(given)) if capture or dump_layers else judge.watch
    simulation = trial.simulate(given.columns, Sequencing(resets=resets), watch)
    result = measured(trial, simulation, notes)
    require_within_limits(result, options, graph.name)
    if output is not None:
        save_arrays(output, {f"output_{index}": array for index, array in enumerate(result.outputs)})
    if capture:
        result = replace(result, layer_outputs=[recording.of(layer.output) for layer in program.layers])
    if dump_layers:
        save_arrays(dump_layers, recording.by_name())

    result = judge.compared(result)
    if result.match is False:
        result = judge.explained(result, reproduction, _plain(arguments))
    if classes is not None:
        result = replace(result, accuracy=classifier.accuracy(result.outputs[0], classes))
    if labels is not None:
        result = replace(result, top_classes=classifier.top_classes(result.outputs[0], given))
    if report or _keeps_report:
        result = replace(result, _report=run_section(trial, result, simulation, given.arrays(0, 1)))
    if report:
        write_page(report, f"{graph.name} on {board.name}", result._report)
    return result


def _require(*rules: tuple[bool, str]) -> None:
    for valid, rule in rules:
        if not valid:
            raise Refusal("usage", rule)


def _is_range(ends: Sequence[float]) -> bool:
    return np.shape(ends) == (2,) and bool(np.isfinite(ends).all())


def _plain(arguments: Mapping[str, object]) -> dict[str, object]:
    """Those that are set, with paths as text."""

    def text(value: object) -> object:
        if isinstance(value, list | tuple):
            return list(map(text, value))
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    return {key: text(value) for key, value in arguments.items() if value or (key, value) == ("opt_level", 0)}


def _fill(
    given: SampleSet, graph: Graph, inputs: Samples | None, expected: SampleSet | None, count: int | None, seed: int
) -> None:
    if inputs is None or not graph.inputs:
        given.add_defaults(graph, count or (len(expected) if expected else None), seed)
    elif len(given.add(inputs)) < (count or 0):
        raise Refusal("bad-samples", f"{count} samples were asked for, but the inputs have {len(given)}")
    if expected and len(expected) != len(given):
        raise Refusal("bad-samples", f"there are {len(given)} input samples but {len(expected)} expected ones")
