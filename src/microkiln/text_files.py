"""Text as editors, spreadsheets and Windows save it. Any line ending reads as a newline."""

import io
from pathlib import Path
from typing import TextIO

# With every encoding to choose from, a short file with an accent is often taken for another alphabet.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_MAX_MIB = 16


def encoding_of(content: bytes) -> str:
    """Raises ValueError if the content is not text."""
    import chardet

    if not (encoding := chardet.detect(content, include_encodings=_ENCODINGS, max_bytes=_MAX_MIB << 20)["encoding"]):
        raise ValueError("it is not text in UTF-8, UTF-16 or Windows-1252")
    return encoding


def open_text(path: Path) -> TextIO:
    """Opens a file of any size. Raises OSError or ValueError."""
    with path.open("rb") as file:
        return path.open(encoding=encoding_of(file.read(_MAX_MIB << 20)), errors="replace")


def read_text(path: Path, max_mib: int = _MAX_MIB) -> str:
    """Raises OSError or ValueError."""
    with path.open("rb") as file:
        if len(content := file.read((max_mib << 20) + 1)) > max_mib << 20:
            raise ValueError(f"it is larger than the limit of {max_mib} MiB")
    text = io.TextIOWrapper(io.BytesIO(content), encoding_of(content), errors="replace").read()
    return text.rstrip("\x1a")  # the end-of-file mark of DOS
