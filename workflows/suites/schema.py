"""The keys of a suite file."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, TypeVar, cast

import msgspec

from microkiln.workflows.options import Names, Positive, RunOptions, Size
from microkiln.workflows.options.spec import Spec, specs_of

Share = Annotated[float, msgspec.Meta(ge=0)] | str  # 0.05 or "5%"
Pinned = Literal["cycles", "ram", "flash", "outputs"]

# The options of `run` that a suite may give, by their keys in the file
OPTIONS = {spec.toml_key: spec for spec in specs_of(RunOptions).values() if not (spec.prints or spec.writes)}
# A case may give these outside its `options` too.
SHORTHANDS = ("input", "expect", "truth", "labels", "samples", "seed", "tolerance", "state")


class TomlTable(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    pass


class CaseEntry(TomlTable, kw_only=True):
    """One [[case]], without its shorthands."""

    model: Names
    boards: Names
    name: str | None = None
    toolchains: Annotated[list[Literal["zig", "gcc"]], msgspec.Meta(min_length=1)] | None = None
    options: dict[str, Any] | Annotated[list[dict[str, Any]], msgspec.Meta(min_length=1)] = {}
    max_cycles: Positive | None = None
    max_instructions: Positive | None = None
    max_latency_ms: Positive | None = None
    max_ram: Size | None = None
    max_flash: Size | None = None
    min_accuracy: Share | None = None
    lock: tuple[Pinned, ...] = ("cycles", "ram", "flash")
    margin: Share = 0.01
    timeout: Annotated[float, msgspec.Meta(gt=0, le=10**6)] | None = None


class SuiteDocument(TomlTable, kw_only=True):
    schema: Literal[1] = 1
    defaults: dict[str, Any] = {}
    case: list[dict[str, Any]] = []


AnyTable = TypeVar("AnyTable", bound=TomlTable)


def _with_options(base: type[AnyTable], keys: Iterable[str]) -> type[AnyTable]:
    fields = [(key, _toml_type(OPTIONS[key]) | None, None) for key in keys]
    return cast(type[AnyTable], msgspec.defstruct(base.__name__, fields, bases=(base,), kw_only=True))


def _toml_type(spec: Spec) -> Any:
    return spec.toml_type or (Literal[tuple(spec.choices)] if spec.choices else spec.scalar_type)


CaseTable = _with_options(CaseEntry, SHORTHANDS)
OptionsTable = _with_options(TomlTable, OPTIONS)
