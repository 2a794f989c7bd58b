"""Finds the files of samples, and names the file in a refusal."""

import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from microkiln.errors import Refusal
from microkiln.workflows.samples import images, sounds, tables

ARRAY_SUFFIXES = (".npz", ".npy", ".bin")

# Pictures and sounds that we cannot read. Leaving one out would change the accuracy.
_FOREIGN = re.compile(
    r"\.(avif|hei[cf]|jxl|svg|eps|exr|hdr|dcm|dng|cr[23]|nef|arw|raw|yuv|pam|mp[34]|m4a|aac|ogg|opus|aiff?|wma|pcm)"
)
_CLUTTER = re.compile(r"(\.|~\$).*|__macosx|__pycache__|@eadir|thumbs\.db|desktop\.ini|(readme|license)(\.md|\.txt)?")
_DAMAGE = ValueError, TypeError, EOFError, OverflowError, NotImplementedError, zipfile.BadZipFile, zlib.error


def sample_files(path: Path, note: Callable[[str], None]) -> list[Path]:
    """The file itself, or else the samples in a folder and its subfolders."""
    if not path.is_dir():
        return [path]
    files = files_in(path)
    originals = _originals(files)
    found = [each for each in files if is_recording(each) and each not in originals]
    # Beside pictures or sounds, a table is only their index.
    wanted = {*found, *(f for f in files if f.suffix.lower() in ARRAY_SUFFIXES + (() if found else tables.SUFFIXES))}
    others = [each for each in files if each not in wanted]
    foreign = [each for each in others if _FOREIGN.fullmatch(each.suffix.lower()) and each not in originals]
    if foreign and (found or not wanted):
        raise Refusal("bad-samples", f"{foreign[0]}: this format is not read; convert the file, or move it away")
    if not wanted:
        raise Refusal("bad-samples", f"{path}: the folder has no .npz, .npy, .bin, .csv, .wav or image files")
    if others:
        note(f"Not read as samples: {some([os.fspath(each.relative_to(path)) for each in others])}.")
    return [each for each in files if each in wanted]


def _originals(files: list[Path]) -> set[Path]:
    """The files to skip because a converted copy lies beside them: sounds with arrays of features, and unreadable
    ones..
    """
    arrays = {each.with_suffix("") for each in files if each.suffix.lower() in ARRAY_SUFFIXES}
    converted = arrays | {each.with_suffix("") for each in files if is_recording(each)}
    heard = {each for each in files if each.suffix.lower() in sounds.SUFFIXES and each.with_suffix("") in arrays}
    return heard | {each for each in files if not is_sample(each) and each.with_suffix("") in converted}


def is_sample(path: Path) -> bool:
    """Whether a file of that name in a folder may be read as samples."""
    return path.suffix.lower() in ARRAY_SUFFIXES + tables.SUFFIXES or is_recording(path)


def is_recording(path: Path) -> bool:
    """Whether the file is a picture or a sound."""
    suffix = path.suffix.lower()
    return suffix not in ARRAY_SUFFIXES + tables.SUFFIXES and (suffix in sounds.SUFFIXES or suffix in images.suffixes())


def files_in(folder: Path) -> list[Path]:
    """Lists the files by name, with 2 before 10. It follows links, and skips hidden and system files."""

    def order(found: Path) -> list[list[str | int]]:
        parts = (re.split(r"([0-9]+)", part.lower()) for part in found.parts)
        return [[int(piece) if index % 2 else piece for index, piece in enumerate(part)] for part in parts]

    return sorted(_walk(folder, (folder.resolve(),)), key=order)


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    with refusing(os.fspath(folder)):
        entries = sorted(each for each in folder.iterdir() if not _CLUTTER.fullmatch(each.name.lower()))
    for entry in entries:
        with refusing(os.fspath(entry)):
            if not entry.exists():
                raise ValueError("it is a link that leads nowhere")
        if entry.is_file():
            yield entry
        elif entry.is_dir() and not any(each.is_relative_to(entry.resolve()) for each in above):  # or it would loop
            yield from _walk(entry, (*above, entry.resolve()))


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")


@contextmanager
def refusing(source: str, hints: Sequence[str] = ()) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Refusal("bad-samples", f"{source}: {error.strerror or error}") from None
    except _DAMAGE as error:
        raise Refusal("bad-samples", " ".join([f"{source}: {error}", *hints])) from None
