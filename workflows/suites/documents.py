"""TOML files that people edit, with messages that name the key or the line."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from microkiln.boards.rules import suggestion
from microkiln.boards.toml import parse_toml
from microkiln.text_files import read_text

Shape = TypeVar("Shape", bound=msgspec.Struct)


def read_toml(path: Path) -> dict[str, Any]:
    """Raises ValueError."""
    try:
        return parse_toml(read_text(path))
    except OSError as error:
        raise ValueError(error.strerror) from None


def converted(table: Mapping[str, Any], shape: type[Shape]) -> Shape:
    """Raises ValueError."""
    known = shape.__struct_fields__
    for key in table:
        if key not in known:
            raise ValueError(
                f"there is no key `{key}`.{suggestion(key, known)} The keys are {', '.join(sorted(known))}"
            )
    try:
        return msgspec.convert(table, shape)
    except msgspec.ValidationError as error:
        what, _, key = str(error).partition(" - at `$.")
        what = re.sub("Object missing required field (.*)", r"\1 is missing", what).replace(" | null", "")
        what = what.replace("Invalid enum value", "it cannot be")
        raise ValueError(f"{f'`{key}: ' if key else ''}{what[0].lower()}{what[1:]}") from None
