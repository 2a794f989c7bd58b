"""Text, JSON and progress. Results go to stdout, and everything else to stderr."""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stdout

import click

from microkiln.workflows.progress import Progress, silent


def print_json(result: Mapping[str, object]) -> None:
    strict = json.loads(json.dumps({"schema": 1, **result}), parse_constant=str)  # JSON has no NaN
    click.echo(json.dumps(strict, indent=2))


def messages_to_stderr(as_json: bool) -> AbstractContextManager[object]:
    """Under --json, what passes and extensions print goes to stderr."""
    return redirect_stdout(sys.stderr) if as_json else nullcontext()


@contextmanager
def progress_display() -> Iterator[Progress]:
    """A line that shows the current step and then vanishes, on a terminal only."""
    if not sys.stderr.isatty():
        yield silent
        return
    from rich import progress as bars
    from rich.console import Console

    console = Console(stderr=True)
    spinner = bars.SpinnerColumn("line" if console.options.ascii_only else "dots")
    columns = spinner, bars.TextColumn("{task.description}"), bars.BarColumn(), bars.TimeElapsedColumn()
    with bars.Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as display:
        current: dict[str, bars.TaskID] = {}

        def show(activity: str, done: int = 0, total: int | None = None) -> None:
            if activity not in current:
                if current:
                    display.remove_task(current.popitem()[1])
                current[activity] = display.add_task(activity, total=total)
            display.update(current[activity], completed=done)

        yield show
