"""What all the tables are made of."""

import sys
from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from microkiln.errors import printable

_ENDLESS = 2**30


def new_console(*, stderr: bool = False) -> Console:
    # Lines are not wrapped in a file or a pipe, so that no part of a long name can start a line.
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=None if is_terminal else _ENDLESS)


def new_table(*headers: str) -> Table:
    """A header that starts with > is that of a column of numbers."""
    columns = (
        Column(header[1:], justify="right", no_wrap=True) if header[:1] == ">" else Column(header, overflow="fold")
        for header in headers
    )
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)


def plain(*lines: str) -> Text:
    """Text that is never read as markup, with anything that the stream cannot encode escaped."""
    encoding = sys.stdout.encoding or "ascii"
    return Text("\n".join(map(printable, lines)).encode(encoding, "backslashreplace").decode(encoding))


def show_figures(console: Console, figures: Iterable[tuple[str, str]]) -> None:
    console.print()
    for label, figure in figures:
        console.print(plain(f"{label:9}{figure}"))


def latency_text(milliseconds: float, clock_hz: int) -> str:
    return f"{milliseconds:,.2f} ms at {clock_hz / 1e6:g} MHz"
