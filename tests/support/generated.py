"""Generated files without what a rearrangement of the source may change: comments, and their checksums."""

import io
import re
import tarfile
import zipfile

_C_COMMENT = re.compile(r'("(?:\\.|[^"\\\n])*")|/\*.*?\*/|//[^\n]*', re.DOTALL)
_CHECKSUM = re.compile(rb'(?<=microkiln \[)[0-9a-f]{12}(?=])|(?<=": ")[0-9a-f]{64}(?=")')


def without_comments(name, content):
    """As lines. An archive gives those of its members, and any other binary file is in hexadecimal."""
    if name.endswith((".tar", ".pack")):
        return [line for member, each in _members(name, content) for line in (member, *without_comments(member, each))]
    content = _CHECKSUM.sub(b"", content)
    if b"\0" in content:
        return content.hex("\n", -32).splitlines()
    text = content.decode()
    if name.endswith((".c", ".h", ".S", ".ld", ".ino", ".overlay")):
        text = _C_COMMENT.sub(lambda found: found[1] or "", text)
    elif not name.endswith(".md"):
        text = re.sub(r"(?m)^\s*#.*", "", text)
    return [line.rstrip() for line in text.splitlines() if line.strip()]


def _members(name, content):
    if name.endswith(".pack"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return [(member, archive.read(member)) for member in archive.namelist()]
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        return [(member.name, archive.extractfile(member).read()) for member in archive if member.isfile()]
