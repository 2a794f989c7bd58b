"""The commands that measure a model."""

from pathlib import Path
from typing import Any

import click

import microkiln
from microkiln.cli.backend_options import CompilingCommand
from microkiln.cli.options import PATH, board_option, json_option, options_of
from microkiln.cli.output import messages_to_stderr, print_json, progress_display
from microkiln.workflows.options import EstimateKeywords, RunOptions


@click.command(cls=CompilingCommand)
@click.argument("model", type=PATH)
@board_option
@options_of(RunOptions)
@json_option
def run(model: Path, as_json: bool, **options: Any) -> int:
    """Compile, build, emulate and check a model.

    MODEL is a .tflite, an .onnx or a C array, or else any firmware's ELF image, whose console is passed on.
    """
    from microkiln.cli.tables.runs import show_run

    with progress_display() as progress, messages_to_stderr(as_json):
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
@click.option("--board", metavar="NAME|FILE.toml", help="Take the NPU's clock and the memories from this board.")
@options_of(EstimateKeywords)
@json_option
def estimate(model: Path, as_json: bool, **options: Any) -> None:
    """Estimate latency, cycles and memory on an NPU.

    MODEL is a .tflite file, plain or compiled by Vela, or a .onnx file.
    """
    from microkiln.cli.tables.estimates import show_estimates

    with messages_to_stderr(as_json):
        result = microkiln.estimate(model, **options)
    if as_json:
        print_json(result.to_json())
    else:
        show_estimates(result, model.name)


COMMANDS = (run, estimate)
