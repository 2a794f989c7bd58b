"""The commands that write and build projects."""

from pathlib import Path
from typing import Any

import click

import microkiln
from microkiln.cli.compiler_options import CompilingCommand, compiler_options
from microkiln.cli.options import (
    PATH,
    TOOLCHAINS,
    board_option,
    json_option,
    memory_mode_option,
    npu_option,
    place_option,
    toolchain_option,
)
from microkiln.cli.output import asides, print_json, progress_display
from microkiln.errors import printable

KINDS = ("make", "cmake", "sources", "zephyr", "arduino", "pico-sdk", "esp-idf", "cmsis-pack", "mlf", "tflite")


@click.command("compile", cls=CompilingCommand)
@click.argument("models", metavar="MODEL...", type=PATH, nargs=-1, required=True)
@board_option
@click.option("-o", "--output", "directory", type=PATH, required=True, metavar="DIR", help="The project's folder.")
@click.option(
    "--project",
    type=click.Choice(KINDS),
    default="make",
    show_default=True,
    help="make and cmake are whole firmware, and sources is the model alone.",
)
@click.option("--force", is_flag=True, help="Replace generated files even where they were edited.")
@compiler_options
@npu_option
@memory_mode_option
@place_option
@click.option("--core", metavar="NAME", help="In place of the board's, such as cortex-m33 for the emulator.")
@toolchain_option
@json_option
def compile_(models: tuple[Path, ...], directory: Path, force: bool, as_json: bool, **options: Any) -> None:
    """Write a C project for one or more models."""
    from microkiln.workflows.files.protection import protect_project

    protect_project(directory, options["dump_offloads"])
    with progress_display() as progress, asides(as_json):
        progress("Compiling")
        project = microkiln.compile(models, **options)
        project.write(directory, force=force)
    if as_json:
        facts = {"names": project.names, "board": options["board"], "project": options["project"]}
        facts["notes"] = project.notes
        print_json(
            facts | {"directory": str(directory), "files": sorted(project.files), "arena_bytes": project.arena_bytes}
        )
        return
    names = " and ".join(project.names)
    click.echo(printable(f"Wrote {names} to {directory}, with an arena of {project.arena_bytes:,} bytes:"))
    for name in sorted(project.files):
        click.echo(f"  {name}")
    for note in project.notes:
        click.echo(printable(f"Note: {note}"))


# Here it is given once for each model.
next(option for option in compile_.params if option.name == "name").multiple = True


@click.command()
@click.argument("directory", type=PATH)
@click.option("--toolchain", type=TOOLCHAINS, help="[default: the one that the project was compiled for]")
@json_option
def build(directory: Path, toolchain: str | None, as_json: bool) -> None:
    """Build a written project, without make or CMake."""
    with progress_display() as progress:
        progress("Building")
        image = microkiln.build(directory, toolchain=toolchain)
    if as_json:
        print_json({"elf": str(image)})
    else:
        click.echo(printable(f"Built {image}"))


COMMANDS = (compile_, build)
