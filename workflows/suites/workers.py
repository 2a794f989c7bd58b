"""Runs cases in other processes, so that one that crashes or hangs takes nothing else with it."""

import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from microkiln.errors import as_reported
from microkiln.simulator.building.processes import kill_tree
from microkiln.workflows.results import RunResult
from microkiln.workflows.run import run

_PROGRAM = f"from {__name__} import serve; serve()"


class Worker:
    """One process, started when it is needed. It is replaced after a failure, and after loading an extension."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        self._is_closed = False
        # A process that is killed cannot remove its own temporary files.
        self._scratch = tempfile.TemporaryDirectory(prefix="microkiln-", ignore_cleanup_errors=True)

    def run(self, arguments: Mapping[str, Any], timeout: float) -> RunResult | str:
        """Returns the result, or else a message that says what went wrong."""
        with self._lock:
            if self._is_closed:
                return "it was cancelled"
            is_new, process = self._process is None, self._process or _start(self._scratch.name)
            self._process = process
        assert process.stdin and process.stdout
        expired = threading.Event()

        def expire() -> None:
            expired.set()
            _kill(process)

        timer = threading.Timer(timeout, expire)
        timer.daemon = True
        outcome: RunResult | str | None = None
        try:
            if is_new:
                pickle.load(process.stdout)  # waits until the process is ready, so that starting it is not timed
            timer.start()
            pickle.dump(arguments, process.stdin)
            process.stdin.flush()
            outcome = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
        finally:
            timer.cancel()
            if not isinstance(outcome, RunResult) or arguments.get("extension") or expired.is_set():
                self._retire()
        if outcome is not None:
            return outcome
        if expired.is_set():
            return f"it timed out: still running after {timeout:g} s"
        code = process.returncode
        return f"it crashed: {(signal.strsignal(-code) if code < 0 else None) or f'exit status {code}'}"

    def cancel(self) -> None:
        """Ends the running case. Any thread may call it."""
        with self._lock:
            self._is_closed = True
            if self._process:
                _kill(self._process)

    def close(self) -> None:
        """Call it only when no case is running."""
        self._is_closed = True
        self._retire()
        self._scratch.cleanup()

    def _retire(self) -> None:
        with self._lock:
            process, self._process = self._process, None
        if process:
            _kill(process)
            with suppress(OSError), process:  # closes its pipes, and waits
                pass


def _start(scratch: str) -> subprocess.Popen[bytes]:
    own = {"PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": scratch}
    environment = {"OPENBLAS_NUM_THREADS": "1"} | os.environ | own
    return subprocess.Popen(
        [sys.executable, "-P", "-c", _PROGRAM],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=environment,
        # Only the suite's own process should get Ctrl-C.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def _kill(process: subprocess.Popen[bytes]) -> None:
    """Kills the process together with the compilers and emulators that it started."""
    with suppress(OSError):
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL) if os.name == "posix" else kill_tree(process)


def serve() -> None:
    """Whatever a case prints goes to stderr, and the pipe carries only results."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    pending: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()

    def listen() -> None:
        with suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                pending.put(pickle.load(requests))
        # The suite is gone, so a case that hangs must not stay behind.
        os.killpg(os.getpid(), signal.SIGKILL) if os.name == "posix" else os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    outcome: RunResult | str = "ready"
    while True:
        sys.stdout.flush()
        pickle.dump(outcome, replies)
        replies.flush()
        try:
            outcome = run(**pending.get())
        except Exception as error:
            outcome = as_reported(error).message
