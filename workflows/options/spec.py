"""What a declaration says about an option."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal, get_args

File = str | os.PathLike[str]


@dataclass(frozen=True)
class Spec:
    """It stands beside the option's type in a TypedDict: `seed: Annotated[int, Spec("The seed.", default=0)]`."""

    help: str
    default: object = None

    # Limits. A value that is not among the `choices`, or not `valid`, is refused with the message `refusal`.
    choices: Sequence[object] = ()
    valid: Callable[[Any], bool] = lambda _: True
    refusal: str | None = "{name} cannot be {value!r}"  # None leaves it to the code that uses the value

    # On the command line
    flags: Sequence[str] | None = None  # by default --the-name; empty if it has none
    metavar: str | None = None
    repeats: bool = False
    parse: Callable[[Any], object] | None = None  # takes the text, or all of them if it repeats; raises ValueError

    # In a suite file, which takes every option that neither prints nor writes a file
    toml_type: object = None  # by default one of the choices, or else the `scalar_type`

    # What it does
    reads: str | None = None  # names a file or a folder of samples, which messages call this
    writes: Literal["arrays", "text", "reproduction"] | None = None  # names a path that must not replace an input
    prints: bool = False  # it prints, so the trial compilations that microkiln makes by itself leave it out
    is_limit: bool = False  # it can refuse a model, so those trial compilations leave it out too
    chooses_kernel: bool = False  # it can change a kernel, so the command that reproduces a wrong one repeats it
    is_recorded: bool = False  # changes a project, whose manifest therefore lists it
    suits_firmware: bool = False  # `run` also accepts it with an ELF image

    # `specs_of` fills these in from the TypedDict.
    name: str = ""
    hint: object = None

    @property
    def spellings(self) -> Sequence[str]:
        return [f"--{self.name.replace('_', '-')}"] if self.flags is None else self.flags

    @property
    def flag(self) -> str:
        """The spelling that messages use."""
        return next((each for each in self.spellings if each.startswith("--")), f"--{self.name}")

    @property
    def toml_key(self) -> str:
        return self.flag.removeprefix("--").replace("-", "_")

    @property
    def scalar_type(self) -> type:
        """Anything but a switch or a number is given as text."""
        return next((kind for kind in (bool, int, float) if self.hint in (kind, kind | None)), str)

    def allows(self, value: object) -> bool:
        return (not self.choices or value in self.choices) and self.valid(value)


@cache
def specs_of(*groups: type) -> Mapping[str, Spec]:
    """The options that those TypedDicts declare or inherit, by name and in order."""
    declared = {name: get_args(each) for group in groups for name, each in group.__annotations__.items()}
    return {name: replace(spec, name=name, hint=hint) for name, (hint, spec) in declared.items()}
