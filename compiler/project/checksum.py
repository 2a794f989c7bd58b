"""The checksum beside the mark in each generated file, by which an edit is noticed wherever the file goes."""

import hashlib
import re

from microkiln.templates import MARK

_DIGITS = 12
_CHECKSUM = re.compile(rf"{MARK} \[[0-9a-f]{{{_DIGITS}}}]".encode())
_HEAD_BYTES = 1024

BLANK_CHECKSUM = f"{MARK} [{'0' * _DIGITS}]"  # reserves room in a binary file, whose bytes cannot move


def digest(content: bytes) -> str:
    """The SHA-256 of a file. Line ends do not count, since git may convert them."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


def with_checksum(content: str | bytes) -> str | bytes:
    if isinstance(content, str):
        return content.replace(MARK, _checksum_of(content.encode()), 1)
    blank = BLANK_CHECKSUM.encode()
    if blank not in content[:_HEAD_BYTES]:
        return content
    return content.replace(blank, _checksum_of(content.replace(blank, MARK.encode(), 1)).encode(), 1)


def is_marked(content: bytes) -> bool:
    return MARK.encode() in content[:_HEAD_BYTES]


def is_edited(content: bytes, recorded: str | None, has_checksums: bool = True) -> bool:
    """A file counts as edited unless it matches its own checksum or `recorded`, the manifest's digest.

    A project that never had checksums, and a .tflite file without one, count as unedited.
    """
    if recorded == digest(content):
        return False
    if not (checksum := _CHECKSUM.search(content[:_HEAD_BYTES])):
        return has_checksums and content[4:8] != b"TFL3"
    return checksum[0].decode() != _checksum_of(content.replace(checksum[0], MARK.encode(), 1))


def _checksum_of(content: bytes) -> str:
    return f"{MARK} [{digest(content)[:_DIGITS]}]"
