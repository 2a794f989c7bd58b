"""Makes flags of the declared options, and has the few that only the command line needs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from microkiln.workflows.options.spec import File, Spec, specs_of

Decorated = TypeVar("Decorated", bound=Callable[..., Any])

PATH = click.Path(path_type=Path, readable=False)

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object, and nothing else.")
board_option = click.option(
    "--board", required=True, metavar="NAME|FILE.toml", help="One of `microkiln boards`, or a board file of your own."
)


def options_of(group: type, *names: str) -> Callable[[Decorated], Decorated]:
    """Gives a command the options of the group that are named, or else all of them."""
    specs = specs_of(group)

    def decorate(command: Decorated) -> Decorated:
        for name in reversed(names or list(specs)):
            if flags := specs[name].spellings:
                command = click.option(*flags, name, **_attributes(specs[name]))(command)
        return command

    return decorate


def _attributes(spec: Spec) -> dict[str, Any]:
    if spec.scalar_type is bool:
        return {"is_flag": True, "help": spec.help}

    def parse(_context: click.Context, _option: click.Parameter, given: object) -> object:
        try:
            return spec.parse(given) if spec.parse and given else None
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    attributes = {"type": _type(spec), "metavar": spec.metavar, "multiple": spec.repeats, "help": spec.help}
    if spec.default not in (None, ()):
        attributes |= {"default": spec.default, "show_default": "[default:" not in spec.help}
    return attributes | {"callback": parse if spec.parse else None}


def _type(spec: Spec) -> object:
    if isinstance(spec.choices, range):
        return click.IntRange(spec.choices[0], spec.choices[-1])
    if spec.choices:
        return click.Choice(spec.choices)
    # An option that prints takes "-" for the terminal, and a Path would make that of "./-" too.
    is_path = (spec.reads or spec.hint == File | None) and not spec.prints
    return PATH if is_path else spec.scalar_type
