"""Runs one case and judges it. The fields of the results are the keys of their JSON."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from microkiln.errors import printable
from microkiln.workflows.results import SCHEMA, RunResult
from microkiln.workflows.suites.budgets import failures_of
from microkiln.workflows.suites.cases import Case
from microkiln.workflows.suites.lock import LayerChange, Record, change_text, drifts, layer_changes, record_of
from microkiln.workflows.suites.workers import Worker
from microkiln.workflows.wording import why_not_compared

DEFAULT_TIMEOUT = 600
_BUILD_SECONDS = 30  # allowed beyond the option `timeout`, which bounds only the emulation


@dataclass(frozen=True)
class CaseResult:
    id: str
    name: str
    board: str
    seconds: float
    failures: list[str]
    result: RunResult | None = None  # None where the run did not finish
    changes: list[LayerChange] = field(default_factory=list)  # the layers that changed since the lock file was written
    locked: Record | None = field(default=None, repr=False)
    record: Record | None = field(default=None, repr=False)

    @property
    def not_compared(self) -> str | None:
        """Why the case neither failed nor passed, or None."""
        return None if self.failures or not self.result else why_not_compared(self.result)

    @property
    def status(self) -> str:
        return "FAIL" if self.failures else "NOT COMPARED" if self.not_compared else "PASS"

    @property
    def explanation(self) -> str:
        """The failures, and old against new for each layer that changed."""
        width = max((len(each["layer"]) for each in self.changes), default=0)
        rows = [(c["layer"], _count(c["old"]), _count(c["new"]), change_text(c["old"], c["new"])) for c in self.changes]
        table = [("Layer", "Locked", "Now", "Change"), *rows] if rows else []
        lines = (f"  {layer:{width}} {old:>12} {new:>12} {change:>9}" for layer, old, new, change in table)
        return "\n".join([*self.failures, *map(printable, lines)])

    def to_json(self) -> dict[str, Any]:
        keys = ("id", "name", "board", "status", "seconds", "failures", "changes")
        return {key: getattr(self, key) for key in keys} | {"result": self.result and self.result.to_json()}


@dataclass(frozen=True)
class SuiteResult:
    name: str
    cases: Sequence[CaseResult]
    notes: Sequence[str] = ()

    @property
    def failed(self) -> int:
        return sum(bool(case.failures) for case in self.cases)

    @property
    def passed(self) -> int:
        return sum(case.status == "PASS" for case in self.cases)

    @property
    def not_compared(self) -> int:
        return len(self.cases) - self.passed - self.failed

    @property
    def status(self) -> str:
        return "FAIL" if self.failed else "NOT COMPARED" if self.not_compared else "PASS"

    @property
    def totals(self) -> str:
        others = f", {self.not_compared} not compared" if self.not_compared else ""
        return f"{self.passed} passed, {self.failed} failed{others}"

    def to_json(self) -> dict[str, Any]:
        counts = {key: getattr(self, key) for key in ("passed", "failed", "not_compared")}
        return {"schema": SCHEMA, **counts, "notes": self.notes, "cases": [case.to_json() for case in self.cases]}


def run_case(
    case: Case,
    worker: Worker,
    lock: Mapping[str, Record] | None,
    *,
    update: bool = False,
    timeout: float | None = None,
    more: Mapping[str, Any] | None = None,
) -> CaseResult:
    """`timeout` is for a case that has none of its own, and `more` are further arguments of `run`."""
    emulating = case.arguments.get("timeout")
    on_host = emulating + _BUILD_SECONDS if emulating and case.board == "host" else None
    start = time.monotonic()
    result = worker.run({**case.arguments, **(more or {})}, case.timeout or timeout or on_host or DEFAULT_TIMEOUT)
    seconds = round(time.monotonic() - start, 3)
    if isinstance(result, str):
        return CaseResult(case.id, case.name, case.board, seconds, [result])
    failures, record = list(failures_of(result, case.budgets)), record_of(case, result)
    locked = None if lock is None else lock.get(case.id, Record())
    if locked == Record() != record and not update:
        failures.append("it is not in the lock file. Record it with --update")
    elif locked and not update:
        failures += drifts(locked, record, case.margin)
    changes = layer_changes(locked, record) if locked else []
    return CaseResult(case.id, case.name, case.board, seconds, failures, result, changes, locked, record)


def _count(value: int | None) -> str:
    return "-" if value is None else f"{value:,}"
