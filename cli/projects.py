"""The commands that write and build projects."""

from pathlib import Path
from typing import Any

import click

import microkiln
from microkiln.cli.backend_options import CompilingCommand
from microkiln.cli.options import PATH, board_option, json_option, options_of
from microkiln.cli.output import messages_to_stderr, print_json, progress_display
from microkiln.errors import printable
from microkiln.workflows.options import TOOLCHAINS, CompileKeywords


@click.command("compile", cls=CompilingCommand)
@click.argument("models", metavar="MODEL...", type=PATH, nargs=-1, required=True)
@board_option
@click.option("-o", "--output", "directory", type=PATH, required=True, metavar="DIR", help="The project's folder.")
@click.option("--force", is_flag=True, help="Replace generated files even where they were edited.")
@options_of(CompileKeywords)
@json_option
def compile_(models: tuple[Path, ...], directory: Path, force: bool, as_json: bool, **options: Any) -> None:
    """Write a C project for one or more models."""
    from microkiln.workflows.files.protection import protect_project

    protect_project(directory, options["dump_offloads"])
    with progress_display() as progress, messages_to_stderr(as_json):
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


# This command takes a --name for each model.
next(option for option in compile_.params if option.name == "name").multiple = True


@click.command()
@click.argument("directory", type=PATH)
@click.option("--toolchain", type=click.Choice(TOOLCHAINS), help="[default: the one that the project was compiled for]")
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
