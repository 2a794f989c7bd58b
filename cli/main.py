"""The entry point. Whatever happens becomes a message and an exit status."""

import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress

from microkiln.cli.interruption import interruptible
from microkiln.errors import MicrokilnError, Refusal, as_reported


class _Interrupted(MicrokilnError):
    exit_status = 130


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name need not suit the locale
    try:
        with interruptible():
            return _dispatch(arguments)
    except KeyboardInterrupt:
        error: MicrokilnError = _Interrupted("interrupted", "interrupted")
    except MicrokilnError as raised:
        error = raised
    except Exception as unexpected:
        if os.environ.get("MICROKILN_TRACEBACK"):
            raise
        error = as_reported(unexpected)
    _report(error, "--json" in arguments)
    return error.exit_status


def _dispatch(arguments: list[str]) -> int:
    # These are imported here, since Ctrl-C during an import at the top would give a traceback.
    import click

    from microkiln.cli.commands import commands

    try:
        status = int(commands.main(arguments, "microkiln", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message(), err=True)
        return Refusal.exit_status
    except click.UsageError as error:
        hint = [f"See `{error.ctx.command_path} --help`."] if error.ctx else []
        raise Refusal("usage", error.format_message(), *hint) from None
    except click.Abort:
        raise KeyboardInterrupt from None
    # Click and rich exit on a closed pipe, with the status that we use for a failed check.
    except SystemExit as leaving:
        raise leaving.__context__ if isinstance(leaving.__context__, BrokenPipeError) else leaving from None
    sys.stdout.flush()
    return status


def _report(error: MicrokilnError, as_json: bool) -> None:
    """Ignores errors in writing, since either stream may be what failed."""
    hint = ". Set MICROKILN_TRACEBACK=1 to see the calls" * (error.code == "internal")
    with suppress(OSError):
        print(f"error: {error}{hint}", file=sys.stderr)
    with suppress(OSError):
        if as_json:
            from microkiln.cli.output import print_json

            print_json({"error": {"code": error.code, "message": error.message}})
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:  # Python would try again as it exits, and change the status
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
