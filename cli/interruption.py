"""Makes each request to stop a KeyboardInterrupt, so that the program tidies up on its way out."""

import _thread
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]
# A further signal is ignored for this long, since a closing terminal sends two, and so does `timeout`.
_TIDYING_SECONDS = 1
_RETRY_SECONDS = 0.01


class _Watch:
    def __init__(self) -> None:
        self.is_interrupted = False
        self.usual_hook = sys.unraisablehook
        self._number, self._deaf_until = signal.SIGINT, 0.0

    def on_signal(self, number: int, _frame: object) -> None:
        self.is_interrupted, self._number = True, signal.Signals(number)
        if time.monotonic() >= self._deaf_until:
            self._deaf_until = time.monotonic() + _TIDYING_SECONDS
            raise KeyboardInterrupt

    def on_unraisable(self, lost: "sys.UnraisableHookArgs") -> None:
        """Python drops what is raised in a finalizer or in a callback of native code, so it is raised again soon."""
        if not (self.is_interrupted and lost.exc_type is KeyboardInterrupt):
            self.usual_hook(lost)
            return
        self._deaf_until = 0.0
        _thread.start_new_thread(self._repeat, ())

    def _repeat(self) -> None:
        time.sleep(_RETRY_SECONDS)
        _thread.interrupt_main(self._number)


@contextmanager
def interruptible() -> Iterator[None]:
    """After a signal the block always ends in KeyboardInterrupt, even if a library turned that into another error."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    watch = _Watch()
    # A signal that is ignored, as under nohup, stays ignored.
    usual = {each: handler for each in _SIGNALS if (handler := signal.getsignal(each)) not in (None, signal.SIG_IGN)}
    try:
        sys.unraisablehook = watch.on_unraisable
        for each in usual:
            signal.signal(each, watch.on_signal)
        yield
    finally:
        sys.unraisablehook = watch.usual_hook
        for each, handler in usual.items():
            signal.signal(each, handler)
        if watch.is_interrupted:
            raise KeyboardInterrupt
