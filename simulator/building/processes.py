"""Runs programs side by side. None of them outlasts a failure or an interrupt."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")

_WAKING_SECONDS = 0.1


def processors() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def as_they_finish(futures: Iterable[Future[Result]]) -> Iterator[Result]:
    """It wakes now and then, since Ctrl-C ends no wait on Windows."""
    pending = set(futures)
    while pending:
        done, pending = wait(pending, _WAKING_SECONDS, FIRST_COMPLETED)
        yield from (future.result() for future in done)


def first_failure(
    commands: Sequence[Sequence[str]], folder: Path, environment: Mapping[str, str] | None
) -> subprocess.CompletedProcess[bytes] | None:
    """Runs the commands until one fails. Its `stdout` has all that it printed."""
    started: list[subprocess.Popen[bytes]] = []
    lock, is_over = threading.Lock(), False

    def run(command: Sequence[str]) -> subprocess.CompletedProcess[bytes] | None:
        with lock:
            if is_over:
                return None
            process = subprocess.Popen(
                command,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                restore_signals=False,  # so that a linker names a file-size limit that it meets, and does not abort
            )
            started.append(process)
        printed, _ = process.communicate()
        return subprocess.CompletedProcess(command, process.returncode, printed) if process.returncode else None

    with ThreadPoolExecutor(processors()) as pool:
        try:
            return next(filter(None, as_they_finish(pool.submit(run, command) for command in commands)), None)
        finally:
            with lock:
                is_over = True
            for process in started:
                kill_tree(process)


def kill_tree(process: subprocess.Popen[bytes]) -> None:
    """Ends a process. On Linux and Windows, which list its descendants, it ends those too."""
    if process.poll() is not None:
        return
    with suppress(OSError):
        if sys.platform == "win32":
            subprocess.run(["taskkill", "/T", "/F", "/PID", str(process.pid)], capture_output=True)
        else:
            _kill_from(process.pid)
    process.kill()


def _kill_from(parent: int) -> None:
    try:
        os.kill(parent, signal.SIGSTOP)  # so that it starts no more
        for listing in Path(f"/proc/{parent}/task").glob("*/children"):
            for child in listing.read_bytes().split():
                with suppress(OSError):
                    _kill_from(int(child))
    finally:
        os.kill(parent, signal.SIGKILL)
