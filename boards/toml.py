"""TOML that people edit: a mistake gets a hint, and any later check can handle the values."""

import re
import tomllib
from typing import Any

_MAX_DEPTH = 16
_TOO_DEEP = f"its values nest deeper than the limit of {_MAX_DEPTH}"
# tomllib's time and memory grow with the square of a dotted key's parts.
_ENDLESS_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){32}""")
_HINTS = {
    r'"[^"]*\\': "In a path write / for \\",
    "[\u2018\u2019\u201c\u201d]": 'It has curly quotes; use "',
    "[\u00a0\u200b\u3000\ufeff]": "It has a space that is not a plain one",
    r"=\s*\d+,\d": "Write numbers as 5_000_000 or 0.5",
    r"=\s*[\d.]+\s*[KMG%]": 'Put sizes and shares in quotes, such as "16K"',
    "^(<<<<<<<|=======|>>>>>>>)": "It has the marks of a merge conflict",
}


def parse_toml(text: str) -> dict[str, Any]:
    """Parses TOML, and raises ValueError if it is malformed."""
    if _ENDLESS_KEY.search(text):
        raise ValueError(_TOO_DEEP)
    try:
        level: list[Any] = [table := tomllib.loads(text)]
    except tomllib.TOMLDecodeError as error:
        found = re.search(r"line (\d+)", str(error))
        line = text.split("\n")[int(found[1]) - 1] if found else ""
        hints = "".join(f". {hint}" for pattern, hint in _HINTS.items() if re.search(pattern, line[:1000]))
        raise ValueError(f"it is not TOML: {error}{hints}") from None
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    for _ in range(_MAX_DEPTH):
        if any(isinstance(value, int) and value.bit_length() > 64 for value in level):
            raise ValueError("it has an integer of more than 64 bits")
        groups = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        if not (level := [value for group in groups for value in group]):
            return table
    raise ValueError(_TOO_DEEP)
