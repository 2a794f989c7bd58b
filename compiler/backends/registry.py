"""The backends that a target can name."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from types import MethodType

from microkiln.compiler.backends.base import Backend
from microkiln.compiler.interface.region import VIEW
from microkiln.compiler.ops.quantized import rounds_once
from microkiln.compiler.patterns import Match, Pattern, get_patterns_with_prefix, register_patterns
from microkiln.compiler.patterns.registry import as_pattern
from microkiln.errors import Refusal

_backends: dict[str, Backend] = {}
_registered_patterns: dict[str, Sequence[Pattern]] = {}


def check_name(name: object) -> None:
    """Refuses a name that a new backend cannot have."""
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,39}", name)):
        rule = "a letter followed by up to 39 letters, digits, _ or -"
        raise Refusal("bad-extension", f"a backend's name must be {rule}, not {name!r}")
    if name in _backends or name == VIEW:
        raise Refusal("backend-taken", f"there is already a backend called {name!r}")


def register_backend(backend: Backend) -> None:
    if not isinstance(backend, Backend):
        raise TypeError(f"expected an instance of Backend, not {backend!r}")
    check_name(getattr(backend, "name", None))
    patterns = _own_patterns(backend)
    for pattern in patterns:
        if mistake := next(pattern.pattern.mistakes(), None):
            raise Refusal("bad-extension", f"the pattern {pattern.name} can never match: {mistake}")
    register_patterns(patterns)
    _backends[backend.name], _registered_patterns[backend.name] = backend, patterns


def all_backends() -> Sequence[Backend]:
    return tuple(_backends.values())


def find_backend(name: str) -> Backend:
    if name not in _backends:
        hint = "An extension's backend needs --extension DIR"
        raise Refusal("unknown-target", f"there is no backend {name!r}; there are {', '.join(_backends)}. {hint}")
    return _backends[name]


def patterns_of(backend: Backend) -> list[Pattern]:
    """The backend's registered patterns, from high priority to low.

    Those from `patterns()` are made again, so that their checks see the options of this compilation.
    """
    listed = get_patterns_with_prefix(f"{backend.name}.")
    own = {id(pattern) for pattern in _registered_patterns[backend.name]}
    later = next((position for position, pattern in enumerate(listed) if id(pattern) in own), len(listed))
    patterns = [*listed[:later], *reversed(_own_patterns(backend)), *listed[later + len(own) :]]
    if backend.can_round_once:
        return patterns
    return [replace(pattern, check=partial(_unless_rounded_once, pattern.check)) for pattern in patterns]


def _unless_rounded_once(check: Callable[[Match], bool | str] | None, match: Match) -> bool | str:
    if any(rounds_once(node.op) for node in match.nodes):
        return "it rounds once, as ONNX does, and the backend does not set can_round_once"
    return check(match) if check else True


def _own_patterns(backend: Backend) -> list[Pattern]:
    prefix, patterns = f"{backend.name}.", []
    for pattern in map(as_pattern, backend.patterns()):
        check = pattern.check
        # A pattern that was made in __init__ is bound to the backend with the default options.
        if isinstance(check, MethodType) and check.__self__ is _backends.get(backend.name):
            check = MethodType(check.__func__, backend)
        patterns.append(replace(pattern, name=prefix + pattern.name.removeprefix(prefix), check=check))
    return patterns
