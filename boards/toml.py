"""TOML whose values any later check can handle."""

import re
import tomllib
from typing import Any

_MAX_DEPTH = 16
_TOO_DEEP = f"its values nest deeper than the limit of {_MAX_DEPTH}"
# tomllib's time and memory grow with the square of a dotted key's parts.
_ENDLESS_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){32}""")


def parse_toml(text: str) -> dict[str, Any]:
    """Raises ValueError, which TOMLDecodeError is too."""
    if _ENDLESS_KEY.search(text):
        raise ValueError(_TOO_DEEP)
    try:
        level: list[Any] = [table := tomllib.loads(text)]
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    for _ in range(_MAX_DEPTH):
        if any(isinstance(value, int) and value.bit_length() > 64 for value in level):
            raise ValueError("it has an integer of more than 64 bits")
        groups = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        if not (level := [value for group in groups for value in group]):
            return table
    raise ValueError(_TOO_DEEP)
