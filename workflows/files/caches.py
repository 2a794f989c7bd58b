"""What microkiln keeps between runs. The folder may hold a user's own files too, so only ours are ever removed."""

import hashlib
import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from microkiln.simulator.building.cache import BuildCache, cache_folder, cache_path, cache_root
from microkiln.simulator.building.files import PARTIAL, identity
from microkiln.workflows.files.saving import save

REPRODUCTION_FILES = ("operator.tflite", "operator.txt", "operator.npz", "reproduce.py")

_KEPT_REPRODUCTIONS = 20
_REPRODUCTION = "[0-9a-f]{12}"
_IN_REPRODUCTION = "|".join([*map(re.escape, REPRODUCTION_FILES), PARTIAL.pattern])
_NATIVE = rf".+(-[0-9a-f]{{16}}){{2}}\.(so|dll)|{PARTIAL.pattern}"
_ZIG = "[a-z]|tmp"  # matches the names of zig's folders


def describe_cache(*, clear: bool = False) -> dict[str, Any]:
    builds = BuildCache()
    if clear:
        builds.shrink(0)
        _remove(_matching(cache_path("native"), _NATIVE))
        for folder in _reproductions():
            _remove_reproduction(folder)
        for folder in _matching(cache_path("zig"), _ZIG):
            shutil.rmtree(folder, ignore_errors=True)
    entries = builds.entries()
    size = build_bytes = sum(size for _, size in entries)
    for path in (
        *_matching(cache_path("native"), _NATIVE),
        *(path for folder in _reproductions() for path in _matching(folder, _IN_REPRODUCTION)),
        *(path for folder in _matching(cache_path("zig"), _ZIG) for path in folder.rglob("*")),
    ):
        with suppress(OSError):
            size += path.stat().st_size * path.is_file()
    return {
        "folder": str(cache_root()),
        "bytes": size,
        "builds": len(entries),
        "build_bytes": build_bytes,
        "build_limit_bytes": builds.limit,
    }


def keep_reproduction(files: Mapping[str, bytes]) -> Path:
    """Saves the files in the cache and returns their folder. It replaces no others, which this run may be reading."""
    parent, digest = cache_folder("reproductions"), hashlib.sha256(b"".join(files.values()))
    while _holds_others(folder := parent / digest.hexdigest()[:12], files):
        digest.update(b"\0")
    for name, content in files.items():
        if not (folder / name).exists():
            save(folder / name, content)
    mark_used(folder)
    with suppress(OSError):  # another process is tidying too
        for old in sorted(_reproductions(), key=lambda path: -path.stat().st_mtime)[_KEPT_REPRODUCTIONS:]:
            _remove_reproduction(old)
    return folder


def mark_used(folder: Path) -> None:
    """If the folder is a reproduction in the cache, it becomes the last to be evicted."""
    with suppress(OSError, ValueError):
        if identity(folder / "..") == identity(cache_path("reproductions")):
            os.utime(folder)


def _holds_others(folder: Path, files: Mapping[str, bytes]) -> bool:
    return any((folder / name).exists() and (folder / name).read_bytes() != each for name, each in files.items())


def _reproductions() -> list[Path]:
    folders = _matching(cache_path("reproductions"), _REPRODUCTION)
    return [folder for folder in folders if _matching(folder, _IN_REPRODUCTION)]


def _matching(folder: Path, pattern: str) -> list[Path]:
    """Links are left out, since microkiln makes none."""
    with suppress(OSError):
        return [path for path in folder.iterdir() if re.fullmatch(pattern, path.name) and not path.is_symlink()]
    return []


def _remove_reproduction(folder: Path) -> None:
    """The folder stays if it holds other files too."""
    _remove(_matching(folder, _IN_REPRODUCTION))
    with suppress(OSError):
        folder.rmdir()


def _remove(files: list[Path]) -> None:
    for path in files:
        with suppress(OSError):
            path.unlink()
