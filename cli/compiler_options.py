"""The options of the commands that compile, some of which only the loaded extensions know."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from microkiln.cli.options import custom_operators_option, input_shapes_option
from microkiln.cli.output import asides

Decorated = TypeVar("Decorated", bound=Callable[..., Any])
_PREFIX = "--target-"


def _settings(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    if bad := [setting for setting in given if "=" not in setting]:
        raise click.BadParameter(f"{bad[0]!r} is not KEY=VALUE")
    return dict(setting.split("=", 1) for setting in given)


def _names(flag: str, help: str) -> Callable[[Decorated], Decorated]:
    return click.option(flag, multiple=True, metavar="A,B", callback=lambda _c, _o, given: ",".join(given), help=help)


def compiler_options(command: Decorated) -> Decorated:
    options: list[Callable[[Decorated], Decorated]] = [
        click.option(
            "--name", "--module-name", metavar="N", help="Prefix of files and symbols.  [default: the file's]"
        ),
        click.option(
            "--optimize",
            type=click.Choice(["balanced", "speed", "ram", "flash"]),
            help="What the generated code favours.  [default: balanced]",
        ),
        click.option("--ram-limit", metavar="SIZE", help="Such as 64K. Takes the fastest schedule that fits."),
        click.option("--flash-limit", metavar="SIZE", help="Such as 1M. Takes the fastest code that fits."),
        input_shapes_option,
        click.option("--io-type", type=click.Choice(["int8", "int16"]), help="Drop the conversions at the edges."),
        custom_operators_option,
        click.option("--target", metavar='"A --option=V,B"', help="Backends to try before the board's own."),
        click.option("--require-target", metavar="BACKEND", help="Refuse if any operator falls back from it."),
        click.option("--extension", multiple=True, metavar="DIR", help="Load an extension. May be repeated."),
        click.option("--dump-offloads", metavar="FILE|-", help="List where each operator went, and why."),
        click.option(
            "-O",
            "--opt-level",
            type=click.IntRange(0, 3),
            metavar="N",
            help="Run the passes up to this level.  [default: 2]",
        ),
        _names("--disabled-pass", "Passes to leave out."),
        click.option(
            "--pass-config",
            multiple=True,
            metavar="K=V",
            callback=_settings,
            help="A setting of the passes. May be repeated.",
        ),
        click.option("--print-pass-times", is_flag=True, help="Print how long each pass took."),
        _names("--print-ir-before", "Print the graph before these passes, or all."),
        _names("--print-ir-after", "Print the graph after these passes, or all."),
        click.option("--check-passes", is_flag=True, help="Stop at the first pass that changes a result."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


class CompilingCommand(click.Command):
    """Loads the extensions first, and then takes their backends' options as --target-BACKEND-OPTION V."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        from microkiln.workflows.extensions import backend_options, load_extensions, option_owner

        def is_value(flag: str, word: str) -> bool:
            """A switch takes only what spells a truth, and not the model after it."""
            backend, name = option_owner(flag.removeprefix(_PREFIX))
            option = backend_options()[backend].get(name)
            return option is None or option.kind != "bool" or option.convert(word) is not None

        with asides("--json" in args):
            folders = _take(list(args), lambda flag: flag == "--extension", lambda _flag, _word: True)
            load_extensions([folder for _, folder in folders if folder is not None])
        values: dict[str, dict[str, str]] = {}
        for flag, value in _take(args, lambda flag: flag.startswith(_PREFIX), is_value):
            backend, option = option_owner(flag.removeprefix(_PREFIX))
            values.setdefault(backend, {})[option] = "true" if value is None else value
        rest = super().parse_args(ctx, args)
        ctx.params["target_options"] = values
        return rest

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        from microkiln.workflows.extensions import backend_options

        for backend, options in backend_options().items():
            rows = [
                (f"{_PREFIX}{backend}-{name} {option.kind.upper()}", f"{option.help}  [default: {option.default}]")
                for name, option in options.items()
            ]
            if rows:
                with formatter.section(f"Options of {backend}"):
                    formatter.write_dl(rows)


def _take(
    arguments: list[str], is_wanted: Callable[[str], bool], is_value: Callable[[str, str], bool]
) -> list[tuple[str, str | None]]:
    """Removes each `--flag`, `--flag value` and `--flag=value` that is wanted."""
    found: list[tuple[str, str | None]] = []
    position = 0
    while position < len(arguments) and arguments[position] != "--":
        flag, equals, value = arguments[position].partition("=")
        if not is_wanted(flag):
            position += 1
            continue
        del arguments[position]
        following = arguments[position] if position < len(arguments) else "--"
        if not equals and not following.startswith("--") and is_value(flag, following):
            found.append((flag, arguments.pop(position)))
        else:
            found.append((flag, value if equals else None))
    return found
