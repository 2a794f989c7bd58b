"""A harness that was built as a library for this computer."""

import os
import threading
import weakref
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

from microkiln.simulator.building.files import temporary_path
from microkiln.simulator.building.native import open_library
from microkiln.simulator.building.processes import as_they_finish


class HostLibrary:
    def __init__(self, path: Path) -> None:
        if os.name == "nt":  # it cannot delete a loaded library, so that must not hold up its folder
            path = path.rename(temporary_path(path.suffix))
        self._ffi, self._library = open_library(path, "void microkiln_exchange(const void *input, void *output);")
        self.lock = threading.Lock()  # for callers to hold, as the harness has one arena and one state
        self._running = threading.Lock()  # held until a call ends, which after an interrupt nobody waits for
        weakref.finalize(self, _unload, self._ffi, self._library, self._running, path)

    def exchange(self, given: bytes, reply_bytes: int) -> bytes:
        """Native code hears no Ctrl-C, so it runs on a thread that can be left behind."""
        answer: Future[bytes] = Future()

        def call() -> None:
            try:
                reply = bytearray(reply_bytes)
                with self._running:
                    self._library.microkiln_exchange(self._ffi.from_buffer(given), self._ffi.from_buffer(reply))
                answer.set_result(bytes(reply))
            except Exception as error:
                answer.set_exception(error)

        threading.Thread(target=call, daemon=True).start()
        return next(as_they_finish([answer]))


def _unload(ffi: Any, library: Any, running: threading.Lock, path: Path) -> None:
    if running.acquire(blocking=False):
        ffi.dlclose(library)
        with suppress(OSError):  # unless it went with its folder
            path.unlink()
