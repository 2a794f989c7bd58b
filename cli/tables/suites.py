"""What `test` prints."""

import textwrap

from rich.text import Text

from microkiln.cli.tables.parts import new_console, new_table, plain
from microkiln.workflows.suites.outcomes import SuiteResult
from microkiln.workflows.suites.summaries import COLUMNS, figures

_STYLES = {"PASS": "green", "FAIL": "bold red", "NOT COMPARED": "bold yellow"}


def show_suite(suite: SuiteResult) -> None:
    console, rows = new_console(), [figures(case) for case in suite.cases]
    shown = [position for position in range(len(COLUMNS)) if any(row[position] for row in rows)]
    table = new_table("", "Case", *(f">{COLUMNS[position]}" for position in shown))
    for case, row in zip(suite.cases, rows, strict=True):
        word = Text(case.status, _STYLES[case.status])
        table.add_row(word, plain(case.id), *(plain(row[position]) for position in shown))
    console.print(table)
    for case in suite.cases:
        if case.failures or case.not_compared:
            why = plain(f" {case.id}", *textwrap.indent(case.not_compared or case.explanation, "  ").split("\n"))
            console.print(Text.assemble("\n", (case.status, _STYLES[case.status]), why), soft_wrap=True)
    console.print("", *map(plain, suite.notes), suite.totals, sep="\n")
