"""The checksum beside the mark in each generated file, by which an edit is noticed wherever the file goes."""

import hashlib
import re

from microkiln.templates import MARK

_DIGITS = 12
_SEAL = re.compile(rf"{MARK} \[[0-9a-f]{{{_DIGITS}}}]".encode())
_HEAD_BYTES = 1024

BLANK_SEAL = f"{MARK} [{'0' * _DIGITS}]"  # keeps the room for one in a binary file, whose bytes cannot move


def digest(content: bytes) -> str:
    """Line ends do not count, since git may convert them."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


def sealed(content: str | bytes) -> str | bytes:
    if isinstance(content, str):
        return content.replace(MARK, _seal_of(content.encode()), 1)
    blank = BLANK_SEAL.encode()
    if blank not in content[:_HEAD_BYTES]:
        return content
    return content.replace(blank, _seal_of(content.replace(blank, MARK.encode(), 1)).encode(), 1)


def is_marked(content: bytes) -> bool:
    return MARK.encode() in content[:_HEAD_BYTES]


def is_edited(content: bytes, recorded: str | None, has_seals: bool = True) -> bool:
    """Unless its seal or `recorded`, the manifest's digest, shows that it is not.

    Nothing can be told of a project that never had seals, nor of a .tflite file without one.
    """
    if recorded == digest(content):
        return False
    if not (seal := _SEAL.search(content[:_HEAD_BYTES])):
        return has_seals and content[4:8] != b"TFL3"
    return seal[0].decode() != _seal_of(content.replace(seal[0], MARK.encode(), 1))


def _seal_of(content: bytes) -> str:
    return f"{MARK} [{digest(content)[:_DIGITS]}]"
