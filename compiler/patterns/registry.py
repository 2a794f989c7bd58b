"""The process-wide list of patterns. A later entry outranks an earlier one."""

from collections.abc import Iterable, Mapping
from typing import Any

from microkiln.compiler.patterns.language import Expression
from microkiln.compiler.patterns.pattern import Pattern

_patterns: list[Pattern] = []


def register_patterns(patterns: Iterable[Pattern | tuple[Any, ...]]) -> None:
    """Takes Pattern objects, or tuples of Pattern's arguments. If any is wrong, none is registered."""
    _patterns.extend([as_pattern(entry) for entry in patterns])


def as_pattern(entry: Pattern | tuple[Any, ...]) -> Pattern:
    pattern = Pattern(*entry) if isinstance(entry, tuple) and 2 <= len(entry) <= 4 else entry
    if not (
        isinstance(pattern, Pattern)
        and isinstance(pattern.name, str)
        and isinstance(pattern.pattern, Expression)
        and isinstance(pattern.annotations, Mapping)
        and (pattern.check is None or callable(pattern.check))
    ):
        raise TypeError(f"expected a Pattern or a (name, pattern[, annotations[, check]]) tuple, not {entry!r}")
    return pattern


def get_patterns_with_prefix(prefix: str) -> list[Pattern]:
    """They come in order, from high priority to low."""
    return [pattern for pattern in reversed(_patterns) if pattern.name.startswith(prefix)]


def get_pattern(name: str) -> Pattern | None:
    return next((pattern for pattern in reversed(_patterns) if pattern.name == name), None)
