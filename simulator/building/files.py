"""Files and folders of which nothing is left after an interrupt or a full disk."""

import os
import re
import shutil
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

Identity = tuple[int | str, ...]
PARTIAL = re.compile(r"\.microkiln-[0-9a-f]{32}\.part")  # the name of a file that `write_whole` has not finished


def identity(path: Path) -> Identity:
    """A key that is the same for every spelling of a file and every link to it, whether or not it exists yet."""
    with suppress(ValueError):  # a NUL in its name
        real = Path(os.path.realpath(path))
        for existing in (real, *real.parents):
            with suppress(OSError):
                found, rest = existing.stat(), real.parts[len(existing.parts) :]
                names = map(str.casefold, rest) if sys.platform in ("darwin", "win32") else rest
                return found.st_dev, found.st_ino or str(existing), *names  # some file systems number no files
    return (str(path),)


def temporary_path(suffix: str = "") -> Path:
    return Path(tempfile.gettempdir(), f"microkiln-{uuid.uuid4().hex}{suffix}")


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Unlike tempfile's, this folder is removed even if the interrupt comes while it is being made or removed."""
    folder = temporary_path()
    try:
        folder.mkdir(0o700)
        yield folder
    finally:
        try:
            shutil.rmtree(folder, ignore_errors=True)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise


def write_whole(path: Path, content: bytes) -> None:
    """Replaces a file atomically, and keeps its mode. After a failure the file is as it was."""
    staged = path.with_name(f".microkiln-{uuid.uuid4().hex}.part")
    try:
        if is_replacing := path.exists():
            staged.touch(0o600)  # the file may be private
        staged.write_bytes(content)
        if is_replacing:
            _copy_access(path, staged)
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)


def _copy_access(old: Path, new: Path) -> None:
    """Copies a file's access rights, as far as this user may and the file system can."""
    with suppress(OSError):
        found = old.stat()
        if sys.platform != "win32":
            for owners in ((-1, found.st_gid), (found.st_uid, -1)):
                with suppress(OSError):
                    os.chown(new, *owners)
        new.chmod(found.st_mode)
