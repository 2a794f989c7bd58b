"""A suite's results as JUnit XML, as Markdown and as a part of the HTML report."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

from microkiln.errors import printable
from microkiln.templates import Template
from microkiln.workflows.suites.lock import change_text
from microkiln.workflows.suites.outcomes import CaseResult, SuiteResult

COLUMNS = ("Cycles", "Latency, ms", "RAM", "Flash", "Top-1", "Samples compared")
_NOT_XML = re.compile("[^\t\n\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


@dataclass(frozen=True)
class _Html(Template):
    path = "report/suite.html.j2"
    suite: SuiteResult
    columns: Sequence[str]
    figures: Callable[[CaseResult], list[str]]


def figures(case: CaseResult) -> list[str]:
    """The case's cells under COLUMNS, each with its change since the lock file was written."""
    if (result := case.result) is None:
        return [""] * len(COLUMNS)

    def counted(value: int | None, key: str, unit: str = "") -> str:
        old = getattr(case.locked, key, None)
        change = f" ({change_text(old, value)})" if old not in (None, value) else ""
        return "" if value is None else f"{value:,}{unit}{change}"

    return [
        counted(result.cycles["total"], "cycles") or counted(result.instructions, "instructions", " instr."),
        "" if result.latency_ms is None else f"{result.latency_ms:,.2f}",
        counted(result.ram["total"], "ram"),
        counted(result.flash["total"], "flash"),
        f"{result.accuracy['top1']:.1%}" if result.accuracy else "",
        f"{result.compared_samples or 0:,} of {result.samples:,}" if result.samples else "",
    ]


def as_junit(suite: SuiteResult) -> bytes:
    def element(parent: ElementTree.Element, tag: str, text: str = "", **attributes: object) -> ElementTree.Element:
        child = ElementTree.SubElement(parent, tag, {key: _xml(str(value)) for key, value in attributes.items()})
        child.text = _xml(text) or None
        return child

    root, seconds = ElementTree.Element("testsuites"), f"{sum(case.seconds for case in suite.cases):.3f}"
    counts = {"tests": len(suite.cases), "failures": suite.failed, "errors": 0, "skipped": suite.not_compared}
    group = element(root, "testsuite", "", name=suite.name, time=seconds, **counts)
    for case in suite.cases:
        test = element(group, "testcase", classname=suite.name, name=case.id, time=case.seconds)
        if case.failures:
            element(test, "failure", case.explanation, message=case.failures[0].split("\n")[0])
        elif case.not_compared:
            element(test, "skipped", message=f"NOT COMPARED: {case.not_compared}")
        shown = (f"{name}: {figure}" for name, figure in zip(COLUMNS, figures(case), strict=True) if figure)
        element(test, "system-out", "\n".join(shown))
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def as_markdown(suite: SuiteResult) -> str:
    """Failures come first. Names and messages stand in code spans and blocks, where nothing is markup."""
    cases = sorted(suite.cases, key=lambda case: not case.failures)
    lines = [f"### {_code(suite.name)}: {suite.totals}", ""]
    lines += [f"| | Case | {' | '.join(COLUMNS)} |", "|---|---|" + "--:|" * len(COLUMNS)]
    for case in cases:
        cells = [
            "**FAIL**" if case.failures else case.status.lower(),
            _code(case.id).replace("|", "\\|"),
            *figures(case),
        ]
        lines.append(f"| {' | '.join(cells)} |")
    for case in cases[: suite.failed]:
        fence = _ticks(case.explanation, 3)
        lines += ["", f"#### {_code(case.id)}", "", f"{fence}text", case.explanation, fence]
    return "\n".join(lines) + "\n"


def as_html(suite: SuiteResult) -> str:
    return _Html(suite, COLUMNS, figures).render()


def _xml(text: str) -> str:
    return _NOT_XML.sub(lambda found: ascii(found[0])[1:-1], text)


def _ticks(text: str, fewest: int) -> str:
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    ticks, space = _ticks(text, 1), " " * ("`" in text)
    return f"{ticks}{space}{printable(text)}{space}{ticks}"
