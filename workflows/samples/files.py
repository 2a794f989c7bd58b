"""Finding the files of samples, and refusing one by its name."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from microkiln.errors import Refusal
from microkiln.workflows.samples import images, tables

_SUFFIXES = (".npz", ".npy", ".bin", *tables.SUFFIXES, *images.SUFFIXES)
_DAMAGE = ValueError, TypeError, EOFError, OverflowError, NotImplementedError, zipfile.BadZipFile, zlib.error


def files_of(path: Path) -> list[Path]:
    """The file, or the samples in a folder and its folders, by name with 2 before 10."""
    if not path.is_dir():
        return [path]

    def order(found: Path) -> list[list[str | int]]:
        parts = (re.split(r"([0-9]+)", part.lower()) for part in found.parts)
        return [[int(piece) if index % 2 else piece for index, piece in enumerate(part)] for part in parts]

    inside = (each.relative_to(path) for each in sorted(path.rglob("*")) if each.suffix.lower() in _SUFFIXES)
    found = [each for each in inside if (path / each).is_file() and not any(part[0] == "." for part in each.parts)]
    if any(each.suffix.lower() in images.SUFFIXES for each in found):  # then a table is only their index
        found = [each for each in found if each.suffix.lower() not in tables.SUFFIXES]
    if not found:
        raise Refusal("bad-samples", f"{path}: the folder has no .npz, .npy, .bin, .csv or image files")
    return [path / each for each in sorted(found, key=order)]


@contextmanager
def refusing(source: str, hints: Sequence[str] = ()) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Refusal("bad-samples", f"{source}: {error.strerror or error}") from None
    except _DAMAGE as error:
        raise Refusal("bad-samples", " ".join([f"{source}: {error}", *hints])) from None
