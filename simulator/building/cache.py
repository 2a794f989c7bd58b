"""The folder for what is slow to build and safe to delete."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

from microkiln.errors import Refusal
from microkiln.simulator.building.files import PARTIAL, write_whole

_DEFAULT_MEGABYTES = 256
_CHECKSUM_BYTES = 32
_SIGNATURE = b"microkiln build\n"  # tells an entry from a user's own file
# zig names its own files, so they get a folder that can be nobody else's.
_FOLDERS = {"zig": "microkiln-zig"}


def cache_root() -> Path:
    return Path(os.environ.get("MICROKILN_CACHE_DIR") or platformdirs.user_cache_dir("microkiln"))


def cache_path(name: str) -> Path:
    return cache_root() / _FOLDERS.get(name, name)


def cache_folder(name: str) -> Path:
    folder = cache_path(name)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise unwritable_cache(folder, error.strerror) from None
    return folder


def unwritable_cache(folder: Path, cause: str | None) -> Refusal:
    advice = "Set MICROKILN_CACHE_DIR to another folder"
    return Refusal("unwritable-cache", f"cannot write to the cache {folder}: {cause}. {advice}")


class BuildCache:
    """Finished images, by a digest of all that went into them. Any number of processes may share it."""

    def __init__(self) -> None:
        self.folder = cache_folder("builds")
        given = os.environ.get("MICROKILN_CACHE_MB") or str(_DEFAULT_MEGABYTES)
        if not (given.isascii() and given.isdigit()):
            raise Refusal("usage", f"MICROKILN_CACHE_MB must be a whole number of megabytes, not {given!r}")
        self.limit = int(given) << 20

    def get(self, key: str) -> bytes | None:
        """An entry holds its own checksum, so one that a crash cut short is a miss."""
        try:
            entry = (self.folder / key).read_bytes().removeprefix(_SIGNATURE)
        except OSError:
            return None
        with suppress(OSError):
            os.utime(self.folder / key)
        checksum, content = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
        return content if self.limit and hashlib.sha256(content).digest() == checksum else None

    def put(self, key: str, content: bytes) -> None:
        with suppress(OSError):  # a full disk costs only the time of the next build
            write_whole(self.folder / key, _SIGNATURE + hashlib.sha256(content).digest() + content)
        self.shrink(self.limit)

    def entries(self) -> list[tuple[Path, int]]:
        """Each of our files and its size, the latest used first. Those that a killed process left count too."""
        found = []
        for path in self.folder.iterdir():
            with suppress(OSError):  # another process removed it
                if _is_entry(path):
                    found.append((path.stat(), path))
        return [(path, stat.st_size) for stat, path in sorted(found, key=lambda each: -each[0].st_mtime_ns)]

    def shrink(self, limit: int) -> None:
        total = 0
        for path, size in self.entries():
            if (total := total + size) > limit or not limit:
                with suppress(OSError):
                    path.unlink()


def _is_entry(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_SIGNATURE)) == _SIGNATURE or bool(PARTIAL.fullmatch(path.name))
