"""Collects suite files as tests, and offers a fixture. The rest of microkiln is imported only if they are used."""

from collections.abc import Callable, Generator, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from microkiln.errors import MicrokilnError, printable

if TYPE_CHECKING:
    from microkiln.workflows.results import RunResult
    from microkiln.workflows.suites.cases import Case
    from microkiln.workflows.suites.lock import Record
    from microkiln.workflows.suites.workers import Worker

_WORKER: "pytest.StashKey[Worker]" = pytest.StashKey()
_NOT_COMPARED: "pytest.StashKey[str]" = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    default = ["microkiln.toml", "*.microkiln.toml"]
    parser.addini("microkiln_suites", "glob patterns of microkiln's suite files", type="args", default=default)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.File | None:
    """A file of any other name is a suite if it is named on the command line and has a model."""
    if file_path.suffix != ".toml":
        return None
    is_suite = any(file_path.match(pattern) for pattern in parent.config.getini("microkiln_suites"))
    if not is_suite and parent.session.isinitpath(file_path):
        content = file_path.read_bytes().replace(b"\0", b"")
        is_suite = all(word in content for word in (b"case", b"model", b"boards"))
    return SuiteFile.from_parent(parent, path=file_path) if is_suite else None


class SuiteFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        from microkiln.workflows.suites.cases import read_suite
        from microkiln.workflows.suites.lock import lock_path, read_lock

        try:
            cases, lock = read_suite(self.path), read_lock(lock_path(self.path))
        except MicrokilnError as error:
            raise self.CollectError(error.message) from None
        for case in cases:
            yield CaseItem.from_parent(self, name=printable(case.id), case=case, lock=lock)


class CaseItem(pytest.Item):
    def __init__(self, *, case: "Case", lock: "Mapping[str, Record] | None", **arguments: Any) -> None:
        super().__init__(**arguments)
        self._case, self._lock = case, lock

    def runtest(self) -> None:
        from microkiln.workflows.suites.outcomes import run_case
        from microkiln.workflows.suites.summaries import COLUMNS, figures
        from microkiln.workflows.suites.workers import Worker

        if _WORKER not in self.config.stash:
            self.config.stash[_WORKER] = Worker()
            self.config.add_cleanup(self.config.stash[_WORKER].close)
        outcome = run_case(self._case, self.config.stash[_WORKER], self._lock)
        self.user_properties += [pair for pair in zip(COLUMNS, figures(outcome), strict=True) if pair[1]]
        if outcome.failures:
            pytest.fail(outcome.explanation, pytrace=False)
        if outcome.not_compared:
            pytest.skip(f"NOT COMPARED: {outcome.not_compared}")

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        return str(excinfo.value) if excinfo.type is pytest.fail.Exception else super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """A test whose run compared nothing goes on to its end, so that it can still fail, but it does not pass."""
    yield
    if reason := item.stash.get(_NOT_COMPARED, None):
        pytest.skip(f"NOT COMPARED: {reason}")


@pytest.fixture
def microkiln_run(request: pytest.FixtureRequest, tmp_path: Path) -> Callable[..., "RunResult"]:
    """`microkiln.run`, which also takes a suite's budgets, and fails the test with the reason."""
    from microkiln.workflows.suites.budgets import run_within
    from microkiln.workflows.wording import why_not_compared

    def check(*arguments: Any, **options: Any) -> "RunResult":
        __tracebackhide__ = True
        result, failures = run_within(*arguments, **({"reproduction": tmp_path / "reproduction"} | options))
        if failures:
            pytest.fail("\n".join(failures))
        if reason := why_not_compared(result):
            request.node.stash[_NOT_COMPARED] = reason
        return result

    return check
