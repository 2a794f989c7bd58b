"""Finds a model in C source, as `xxd -i` writes it or as string literals."""

import re

from microkiln.compiler.ir.verifier import InvalidGraph
from microkiln.text_files import encoding_of

SUFFIXES = (".h", ".hh", ".hpp", ".c", ".cc", ".cpp", ".cxx", ".inc", ".ino")

_MAX_BYTES = 2**25
_OPEN_STRING = r'"(?:\\.|[^"\\\n])*+'
_STRING = f'{_OPEN_STRING}"'
_IGNORED = re.compile(rf"/\*.*?(?:\*/|\Z)|//[^\n]*|^[ \t]*#[^\n]*|({_STRING})|{_OPEN_STRING}", re.DOTALL | re.MULTILINE)
_STRINGS = re.compile(rf"(?:{_STRING}\s*)++", re.DOTALL)
_ESCAPE = re.compile(r"\\(?:x([0-9a-fA-F]+)|([0-7]{1,3})|(.))", re.DOTALL)
_ESCAPED = dict(zip("abfnrtv\n", [*"\a\b\f\n\r\t\v", ""], strict=True))
_BYTE = re.compile(r"(-?)(0[xX][0-9a-fA-F]{1,8}|0[0-7]{0,8}|[1-9][0-9]{0,2})[uU]?")


def array_in(source: bytes) -> bytes:
    if len(source) > _MAX_BYTES:
        raise InvalidGraph("the file is larger than the limit of 32 MiB for C source; give the .tflite file")
    try:
        code = source.decode(encoding_of(source), errors="replace").replace("\r\n", "\n").replace("\r", "\n")
    except ValueError as error:
        raise InvalidGraph(str(error)) from None
    code = _IGNORED.sub(lambda found: found[1] or " ", code)
    texts = [text for each in _STRINGS.findall(code) if (text := _text(each))[4:8] == "TFL3"]
    code = _STRINGS.sub(" ", code)
    # The bare list is what `xxd -i` makes of its standard input.
    lists = (each.groups() for each in re.finditer(r"\{([^{}]{16,}+)(\}|\Z)", code)) if "{" in code else [(code, "}")]
    arrays = [(body, end) for body, end in lists if [*map(_byte, body.split(",", 8)[4:8])] == list(b"TFL3")]
    if not (count := len(texts) + len(arrays)):
        raise InvalidGraph("it has no array of bytes that is a TensorFlow Lite model")
    if count > 1:
        raise InvalidGraph(f"it has {count} models; give each a file of its own")
    if arrays:
        return _listed(*arrays[0])
    try:
        return texts[0].encode("latin-1")
    except UnicodeEncodeError as error:
        raise InvalidGraph(f"character {error.start + 1:,} of its string is not a byte") from None


def _text(literals: str) -> str:
    """A character for each byte. What is not ASCII depends on the compiler, so it becomes one that is no byte."""

    def escaped(found: re.Match[str]) -> str:
        if found[3]:
            return _ESCAPED.get(found[3], found[3])
        return chr(min(int(found[1], 16) if found[1] else int(found[2], 8), 256))

    parts = re.findall(_STRING, re.sub(r"[^\0-\x7f]", chr(256), literals), re.DOTALL)
    return "".join(_ESCAPE.sub(escaped, part[1:-1]) for part in parts)


def _listed(body: str, end: str) -> bytes:
    if not end:
        raise InvalidGraph("its array has no end; the file is truncated")
    items = body.strip().removesuffix(",").split(",")
    values = {item: _byte(item) for item in set(items)}
    if bad := next((index for index, item in enumerate(items, 1) if values[item] is None), None):
        raise InvalidGraph(f"value {bad:,} of its array, {items[bad - 1].strip()[:20]!r}, is not a byte")
    return bytes(values[item] or 0 for item in items)


def _byte(item: str) -> int | None:
    if not (found := _BYTE.fullmatch(item.strip())):
        return None
    digits = found[2].lower()
    value = int(found[1] + digits, 16 if digits.startswith("0x") else 8 if digits.startswith("0") else 10)
    return value & 0xFF if -128 <= value <= 255 else None
