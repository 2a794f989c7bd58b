"""Runs a suite's cases side by side, and writes what was asked for."""

import queue
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Unpack

from microkiln.simulator.building.processes import as_they_finish, processors
from microkiln.workflows.files.inputs import Inputs
from microkiln.workflows.files.protection import Output, checked_outputs, reproduction_outputs, require_apart
from microkiln.workflows.files.saving import save
from microkiln.workflows.options import SuiteKeywords
from microkiln.workflows.options.spec import File
from microkiln.workflows.options.values import checked
from microkiln.workflows.progress import Progress, silent
from microkiln.workflows.report.page import write_page
from microkiln.workflows.suites.cases import Case, read_suite, selected
from microkiln.workflows.suites.lock import Record, lock_path, read_lock, update_lock
from microkiln.workflows.suites.outcomes import CaseResult, SuiteResult, run_case
from microkiln.workflows.suites.summaries import as_html, as_junit, as_markdown
from microkiln.workflows.suites.workers import Worker
from microkiln.workflows.wording import counted


def run_suite(
    suite: File,
    *,
    progress: Progress = silent,
    on_result: Callable[[CaseResult], None] = lambda _: None,
    **keywords: Unpack[SuiteKeywords],
) -> SuiteResult:
    """Each case runs in another process, `jobs` at a time. `on_result` is called as each one ends."""
    options = checked("run_suite", SuiteKeywords, keywords)
    path, update, report, reproductions = Path(suite), options["update"], options["report"], options["reproductions"]
    every, lock = read_suite(path), read_lock(lock_path(path))
    cases = selected(every, options["select"])
    folders = _reproduction_folders(Path(reproductions), every) if reproductions else {}
    outputs = checked_outputs(options)
    outputs += (each for folder in folders.values() for each in reproduction_outputs("--reproductions", folder))
    _protect_inputs(path, every, update, outputs)

    def run_one(case: Case, worker: Worker) -> CaseResult:
        more = {"_keeps_report": bool(report), "reproduction": folders.get(case.id)}
        return run_case(case, worker, lock, update=update, timeout=options["timeout"], more=more)

    results, notes = _in_parallel(cases, options["jobs"] or processors(), run_one, progress, on_result), []
    if update:
        notes.append(_update(lock_path(path), lock or {}, every, results))
    elif lock is None and any(case.record not in (None, Record()) for case in results):
        notes.append(f"There is no {lock_path(path).name}, so drift was not checked. --update writes it.")
    outcome = SuiteResult(path.name, results, notes)
    if junit := options["junit"]:
        save(junit, as_junit(outcome))
    if markdown := options["markdown"]:
        save(markdown, as_markdown(outcome))
    if report:
        write_page(report, path.name, as_html(outcome))
    return outcome


def _reproduction_folders(parent: Path, cases: Sequence[Case]) -> dict[str, Path]:
    """Gives each case a folder of its own, even if ids differ only in characters that a folder's name cannot hold."""
    folders, seen = {}, Counter[str]()
    for case in cases:
        name = re.sub(r"[^\w=+-]+", "_", case.id).strip("_")
        seen[key := name.casefold()] += 1
        folders[case.id] = (parent / (f"{name}.{seen[key]}" if seen[key] > 1 else name)).absolute()
    return folders


def _protect_inputs(suite: Path, cases: Sequence[Case], update: bool, outputs: Sequence[Output]) -> None:
    """Protects the inputs of every case, selected or not."""
    if not (outputs or update):
        return
    (inputs := Inputs()).add(suite, "the suite")
    for case in cases:
        inputs.add_arguments(case.arguments)
    if update:
        require_apart(inputs, [Output("--update", lock_path(suite))])
    inputs.add(lock_path(suite), "the lock file")
    require_apart(inputs, outputs)


def _in_parallel(
    cases: Sequence[Case],
    jobs: int,
    run_one: Callable[[Case, Worker], CaseResult],
    progress: Progress,
    on_result: Callable[[CaseResult], None],
) -> list[CaseResult]:
    workers, idle = [Worker() for _ in range(min(jobs, len(cases)))], queue.SimpleQueue[Worker]()
    for worker in workers:
        idle.put(worker)

    def on_a_worker(case: Case) -> CaseResult:
        try:
            return run_one(case, worker := idle.get())
        finally:
            idle.put(worker)

    pool = ThreadPoolExecutor(len(workers))
    try:
        progress("Testing", 0, len(cases))
        futures = [pool.submit(on_a_worker, case) for case in cases]
        for done, result in enumerate(as_they_finish(futures), 1):
            on_result(result)
            progress("Testing", done, len(cases))
        return [future.result() for future in futures]
    finally:
        for each in workers:
            each.cancel()
        pool.shutdown(cancel_futures=True)
        for each in workers:
            each.close()


def _update(path: Path, lock: Mapping[str, Record], every: Sequence[Case], results: Sequence[CaseResult]) -> str:
    """A case that failed or did not run keeps its record, and one that has left the suite loses it."""
    fresh = {case.id: case.record for case in results if case.record and not case.failures}
    update_lock(path, fresh, lock.keys() - {case.id for case in every})
    failed = f" It leaves {counted(len(results) - len(fresh), 'failed case')} as before." * (len(fresh) < len(results))
    return f"Recorded {counted(len(fresh), 'case')} in {path}.{failed}"
