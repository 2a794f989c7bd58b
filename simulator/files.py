"""Files and folders of which nothing is left after an interrupt or a full disk."""

import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def temporary_path(suffix: str = "") -> Path:
    return Path(tempfile.gettempdir(), f"microkiln-{uuid.uuid4().hex}{suffix}")


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Unlike tempfile's, it also goes if the interrupt comes while it is being made or removed."""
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
    """No other process sees a part of it, and after a failure the file is as it was."""
    staged = path.with_name(f".microkiln-{uuid.uuid4().hex}.part")
    try:
        staged.write_bytes(content)
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)
