"""The commands for regression suites, and for the cache that makes them quick."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from microkiln.cli.options import PATH, json_option, options_of
from microkiln.cli.output import print_json, progress_display
from microkiln.errors import printable
from microkiln.workflows.options import SuiteKeywords

if TYPE_CHECKING:
    from microkiln.workflows.suites.outcomes import CaseResult


@click.command()
@click.argument("suite", type=PATH, default="microkiln.toml")
@options_of(SuiteKeywords)
@json_option
def test(suite: Path, as_json: bool, **options: Any) -> int:
    """Run a regression suite.

    SUITE is a TOML file of models, boards and budgets, by default microkiln.toml.
    """
    from microkiln.cli.tables.suites import show_suite
    from microkiln.workflows.suites.running import run_suite

    with progress_display() as progress:
        result = run_suite(suite, progress=progress, on_result=_log, **options)
    if as_json:
        print_json(result.to_json())
    else:
        show_suite(result)
    return 1 if result.failed else 0


def _log(case: "CaseResult") -> None:
    """Prints a line for each case where there is no progress bar, as in a CI log."""
    if not sys.stderr.isatty():
        outcome = {"PASS": "passed", "FAIL": "failed"}.get(case.status, "ran, but was not compared,")
        click.echo(printable(f"Case {case.id} {outcome} in {case.seconds:.1f} s"), err=True)


@click.command()
@click.option("--clear", is_flag=True, help="Empty it.")
@json_option
def cache(clear: bool, as_json: bool) -> None:
    """Show or clear the cache of builds."""
    from microkiln.workflows.files.caches import describe_cache

    facts = describe_cache(clear=clear)
    if as_json:
        print_json(facts)
        return
    total, built, limit = (facts[key] / 2**20 for key in ("bytes", "build_bytes", "build_limit_bytes"))
    click.echo(printable(f"{facts['folder']} holds {total:,.1f} MiB."))
    click.echo(f"Builds: {facts['builds']:,}, in {built:,.1f} of at most {limit:,.0f} MiB.")


COMMANDS = (test, cache)
