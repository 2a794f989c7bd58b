"""The flags of backends' options, which are known only once the extensions are loaded."""

from collections.abc import Callable

import click

from microkiln.cli.output import messages_to_stderr

_PREFIX = "--target-"


class CompilingCommand(click.Command):
    """Loads the extensions first, and then takes their backends' options as --target-BACKEND-OPTION V."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        from microkiln.workflows.extensions import backend_options, load_extensions, option_owner

        def is_value(flag: str, word: str) -> bool:
            """A switch takes the next word only if that spells true or false, so that it does not swallow the model."""
            backend, name = option_owner(flag.removeprefix(_PREFIX))
            option = backend_options()[backend].get(name)
            return option is None or option.kind != "bool" or option.convert(word) is not None

        with messages_to_stderr("--json" in args):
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
