"""Changes several files of a folder, all or none."""

import shutil
import signal
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_LOCK = ".microkiln-busy"
_STAGING = ".microkiln-staging"


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Makes the folder if need be, and keeps other runs out of it. After a failure, what it made is gone again."""
    missing = [each for each in (folder, *folder.absolute().parents) if not each.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / _LOCK):
            try:
                yield
            finally:
                # filelock removes it only on Windows. Whoever waits sees that it has gone, and makes another.
                with suppress(OSError):
                    (folder / _LOCK).unlink()
    except BaseException:
        _remove_if_empty(missing)
        raise


def commit(folder: Path, new: Mapping[str, bytes], gone: Collection[str]) -> None:
    """Call it within `exclusive`. All files are written to disk before any is replaced, in the order of `new`."""
    staging = folder / _STAGING
    shutil.rmtree(staging, ignore_errors=True)  # a run that was killed may have left it
    if not (new or gone):
        return
    names = [*gone, *new]
    parents = sorted({folder / parent for name in names for parent in Path(name).parents[:-1]}, reverse=True)
    missing = [parent for parent in parents if not parent.exists()]
    try:
        staging.mkdir()
        for number, name in enumerate(names):
            old, staged = staging / f"{number}.old", staging / f"{number}.new"
            if (folder / name).exists():
                shutil.copy2(folder / name, old)
            if name in new:
                staged.write_bytes(new[name])
                if old.exists():
                    shutil.copymode(old, staged)
        _exchange(folder, staging, names)
    except BaseException:
        _remove_if_empty(missing)
        raise
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    _remove_if_empty([parent for parent in parents if any((folder / name).is_relative_to(parent) for name in gone)])


def _exchange(folder: Path, staging: Path, names: list[str]) -> None:
    begun: list[tuple[Path, Path]] = []
    try:
        for number, name in enumerate(names):
            path, staged = folder / name, staging / f"{number}.new"
            begun.append((path, staging / f"{number}.old"))
            if staged.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                staged.replace(path)
            else:
                path.unlink()
    except BaseException:
        for path, old in begun:
            with suppress(OSError):
                old.replace(path) if old.exists() else path.unlink()
        raise


@contextmanager
def signals_deferred() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    caught: list[int] = []
    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    handlers = {number: handler for number in numbers if (handler := signal.getsignal(number)) is not None}
    for number in handlers:
        signal.signal(number, lambda received, _frame: caught.append(received))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in caught:
            signal.raise_signal(number)


def _remove_if_empty(folders: list[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()
