"""Which of the names in a list stands for which file."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from microkiln.workflows.samples.tables import plain

_Parts = tuple[str, ...]


def names_of(files: Iterable[Path], folder: Path | None, names: Iterable[str]) -> dict[Path, list[str]]:
    """Each file's names, if it has any. `folder` is the one that the files were found in.

    A name is the end of a file's path, with or without the ending. It may also be a path from another machine, if that
    agrees from the folder's own name on.
    """
    whole: dict[_Parts, list[str]] = {}
    ends: dict[_Parts, list[str]] = {}
    for name in dict.fromkeys(names):
        for parts in _spellings(name):
            whole.setdefault(parts, []).append(name)
            for start in range(2, len(parts) - 1):
                ends.setdefault((parts[0], *parts[start:]), []).append(name)
    found = {}
    for file in files:
        depth = len(file.relative_to(folder or file.parent).parts) + 1
        if named := next(_matches(file, depth, whole, ends), None):
            found[file] = named
    return found


def _matches(
    file: Path, depth: int, whole: Mapping[_Parts, list[str]], ends: Mapping[_Parts, list[str]]
) -> Iterator[list[str]]:
    """Yields the names that match the file, the best match first."""
    path = os.path.abspath(file)  # noqa: PTH100, as links must stay
    forms = [*_spellings(path), *_spellings(path.removesuffix(file.suffix))]
    for length in range(len(forms[0]) - 1, 0, -1):
        for kind, *parts in forms:
            key = (kind, *parts[-length:])
            if named := whole.get(key) or (ends.get(key) if length >= depth else None):
                yield named


def _spellings(name: str) -> tuple[_Parts, _Parts]:
    """The name's exact parts, and its parts as Windows and spreadsheets see them: without case or leading zeros."""
    parts = [part for part in re.split(r"[/\\]", plain(name)) if part not in ("", ".", "..")]
    return ("exact", *parts), ("loose", *(re.sub(r"^0+(?=[0-9]+$)", "", part.casefold()) for part in parts))
