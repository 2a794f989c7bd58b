"""Checks the options that a caller gave, and picks among them by what their declarations say."""

from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any, TypeVar, cast

from microkiln.boards.rules import suggestion
from microkiln.errors import Refusal
from microkiln.workflows.options import CompilerOptions
from microkiln.workflows.options.spec import Spec, specs_of

Group = TypeVar("Group", bound=Mapping[str, object])


def checked(function: str, group: type[Group], given: Mapping[str, object]) -> Group:
    """The keywords of a call of `function`, within their limits and with every default filled in."""
    specs = specs_of(group)
    for name, value in given.items():
        if not (spec := specs.get(name)):
            raise TypeError(f"{function}() got an unexpected keyword argument {name!r}.{suggestion(name, specs)}")
        if value is not None and spec.refusal and not spec.allows(value):
            choices = ", ".join(map(str, spec.choices))
            raise Refusal("usage", spec.refusal.format(name=name, value=value, choices=choices))
    return with_defaults(group, given)


def with_defaults(group: type[Group], given: Mapping[str, object]) -> Group:
    """Only the group's options. None also stands for the default."""
    specs = specs_of(group)
    return cast(Group, {name: specs[name].default if given.get(name) is None else given[name] for name in specs})


def changed(group: type, options: Mapping[str, object], is_wanted: Callable[[Spec], bool]) -> dict[str, Any]:
    """The wanted options that are neither empty nor at their defaults."""
    wanted = filter(is_wanted, specs_of(group).values())
    return {spec.name: options[spec.name] for spec in wanted if _is_changed(spec, options.get(spec.name))}


def variant_of(options: CompilerOptions, changes: CompilerOptions) -> CompilerOptions:
    """The options of a compilation that the user did not ask for, which has no limits and prints nothing."""
    off = {spec.name: spec.default for spec in specs_of(CompilerOptions).values() if spec.prints or spec.is_limit}
    return options | cast(CompilerOptions, off) | changes


def _is_changed(spec: Spec, value: object) -> bool:
    if value is None or (isinstance(value, Sequence | Mapping | Set) and not value):
        return False
    return spec.default is None or value != spec.default
