"""Reads the text of `--target`."""

import shlex

from microkiln.errors import Refusal


def parse_target(target: str) -> dict[str, dict[str, object]]:
    """`a --x=1 --y 2 --flag, b`. A value with a comma or a space in it is quoted."""
    lexer = shlex.shlex(target, posix=True, punctuation_chars=",")
    lexer.whitespace_split, lexer.commenters = True, ""
    lexer.escape = ""  # a path on Windows has backslashes
    entries: list[list[str]] = [[]]
    try:
        for word in lexer:
            if set(word) == {","}:
                entries.append([])
            else:
                entries[-1].append(word)
    except ValueError as error:
        raise Refusal("usage", f"cannot read the target {target!r}: {error}") from None
    chosen: dict[str, dict[str, object]] = {}
    for name, *words in filter(None, entries):
        values = chosen.setdefault(name, {})
        while words:
            option, equals, value = words.pop(0).partition("=")
            if not option.startswith("-"):
                raise Refusal("usage", f"{option!r} in the target is no --option; commas separate backends")
            if not equals:
                value = words.pop(0) if words and not words[0].startswith("--") else "true"
            values[option.lstrip("-")] = value
    return chosen
