"""The commands that measure a model."""

from pathlib import Path
from typing import Any

import click

import microkiln
from microkiln.cli.compiler_options import CompilingCommand, compiler_options
from microkiln.cli.options import (
    PATH,
    board_option,
    json_option,
    memory_mode_option,
    npu_option,
    place_option,
    toolchain_option,
)
from microkiln.cli.output import asides, print_json, progress_display

report_option = click.option(
    "--report", type=PATH, metavar="F.html", help="Write a page that shows where time and memory go."
)


def _two_numbers(_context: click.Context, _option: click.Parameter, given: str | None) -> tuple[float, float] | None:
    try:
        black, white = map(float, (given or "0,1").split(","))
    except ValueError:
        raise click.BadParameter(f"{given!r} is not two numbers, such as -1,1") from None
    return (black, white) if given else None


@click.command(cls=CompilingCommand)
@click.argument("model", type=PATH)
@board_option
@click.option(
    "--input",
    "inputs",
    type=PATH,
    help="A .npz, .npy, .bin, .csv, .wav or image, or a folder.  [default: noise]",
)
@click.option(
    "--input-values",
    type=click.Choice(["auto", "real", "stored"]),
    default="auto",
    help="Whether numbers are yet to be quantised.  [default: auto, by their type]",
)
@click.option(
    "--pixel-range",
    metavar="BLACK,WHITE",
    callback=_two_numbers,
    help="The real values of an image's darkest and lightest.",
)
@click.option("--expect", type=PATH, help="Compare with these outputs instead of the reference.")
@click.option("--output", type=PATH, help="Save the outputs as .npz.")
@click.option("--samples", type=int, metavar="N", help="How many samples to run.  [default: all of --input, or a few]")
@click.option("--seed", type=int, metavar="N", default=0, show_default=True, help="The seed of the noise.")
@click.option("--tolerance", type=float, metavar="X", help="Largest difference allowed.  [default: 0 for integers]")
@click.option(
    "--state",
    type=click.Choice(["carry", "reset"]),
    default="carry",
    show_default=True,
    help="What happens to a model's state between the samples of a file.",
)
@click.option("--labels", type=PATH, help="The classes' names, one a line. Prints the top classes.")
@click.option("--truth", type=PATH, help="Each sample's class. Prints the top-1 accuracy.")
@click.option(
    "--reference", type=click.Choice(["tflite-micro", "litert", "onnxruntime"]), help="Compare with this runtime."
)
@click.option(
    "--reference-samples",
    type=int,
    metavar="N",
    default=1000,
    show_default=True,
    help="Compare only the first N samples with the reference.",
)
@click.option("--dump-layers", type=PATH, metavar="F.npz", help="Save every tensor.")
@click.option(
    "--reproduction", type=PATH, metavar="DIR", help="Where to save an operator that goes wrong.  [default: the cache]"
)
@report_option
@compiler_options
@npu_option
@memory_mode_option
@place_option
@toolchain_option
@click.option("--engine", type=click.Choice(["unicorn", "qemu"]), help="qemu counts no cycles.  [default: the board's]")
@click.option("--timeout", type=float, metavar="S", help="Stop emulating after S seconds.  [default: 60 for an ELF]")
@json_option
def run(model: Path, as_json: bool, **options: Any) -> int:
    """Compile, build, emulate and check a model.

    MODEL is a .tflite, an .onnx or a C array, or else any firmware's ELF image, whose console is passed on.
    """
    from microkiln.cli.tables.runs import show_run

    with progress_display() as progress, asides(as_json):
        result = microkiln.run(model, _progress=progress, _echo=None if as_json else _pass_on, **options)
    if as_json:
        print_json(result.to_json())
    else:
        show_run(result, model.name)
    return 0 if result.passed else 1


def _pass_on(console: bytes) -> None:
    click.echo(console, nl=False)


@click.command(cls=CompilingCommand)
@click.argument("model", type=PATH)
@click.option("--npu", multiple=True, metavar="NAME", help="Such as ethos-u55-128, or all. May be repeated.")
@compiler_options
@memory_mode_option
@click.option("--board", metavar="NAME|FILE.toml", help="Take the NPU's clock and the memories from this board.")
@place_option
@report_option
@json_option
def estimate(model: Path, as_json: bool, **options: Any) -> None:
    """Estimate latency, cycles and memory on an NPU.

    MODEL is a .tflite file, plain or compiled by Vela, or a .onnx file.
    """
    from microkiln.cli.tables.estimates import show_estimates

    with asides(as_json):
        result = microkiln.estimate(model, **options)
    if as_json:
        print_json(result.to_json())
    else:
        show_estimates(result, model.name)


COMMANDS = (run, estimate)
