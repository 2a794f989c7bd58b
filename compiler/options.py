"""Typed settings, for backends and for passes."""

from typing import Any, Generic, Self, TypeVar, overload

from microkiln.errors import Refusal

Value = bool | int | float | str
T = TypeVar("T", bool, int, float, str)

_TRUTHS = {"true": True, "1": True, "false": False, "0": False}


class Option(Generic[T]):
    """The default's type is the option's type. As an attribute of a backend, it reads as the value in force."""

    def __init__(self, default: T, help: str) -> None:
        if type(default) not in (bool, int, float, str):
            raise TypeError(f"an option's default must be a bool, int, float or str, not {default!r}")
        self.default: T = default
        self.help = help

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type) -> T: ...
    def __get__(self, instance: object, owner: type) -> Any:
        return self if instance is None else self.default

    @property
    def kind(self) -> str:
        return type(self.default).__name__

    def convert(self, given: object) -> Value | None:
        """Takes a value of the right type or its spelling, and returns None for anything else."""
        if type(given) is type(self.default) and isinstance(given, Value):
            return given
        if isinstance(self.default, bool):
            return _TRUTHS.get(str(given).lower())
        try:
            if isinstance(self.default, float) and type(given) in (int, str):
                return float(str(given))
            if isinstance(self.default, int) and isinstance(given, str):
                return int(given, 16 if given.lower().startswith("0x") else 10)
        except ValueError:
            pass
        return None


def convert_all(owner: str, options: dict[str, Option[Any]], given: dict[str, object]) -> dict[str, Value]:
    """A wrong name or type is refused with a list of the right ones."""
    listing = [f"  {name} ({each.kind}, default {each.default!r}): {each.help}" for name, each in options.items()]

    def refusal(problem: str) -> Refusal:
        return Refusal("bad-option", f"{problem}. {'The options are:' if options else 'It has none.'}", *listing)

    values = {}
    for name, value in given.items():
        if name not in options:
            raise refusal(f"{owner} has no option {name!r}")
        if (converted := options[name].convert(value)) is None:
            raise refusal(f"{name} of {owner} must be of type {options[name].kind}, not {value!r}")
        values[name] = converted
    return values
