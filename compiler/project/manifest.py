"""microkiln.json: what a project was made of, and what it holds. Users keep these, so a new key needs a default."""

from pathlib import Path, PureWindowsPath
from typing import Any

import msgspec

from microkiln.errors import Refusal
from microkiln.templates import MARK

MANIFEST = "microkiln.json"
SCHEMA = 1


class _Version(msgspec.Struct):
    schema: int


class ModelFacts(msgspec.Struct, frozen=True):
    name: str
    model_hash: str
    arena_bytes: int
    fast_bytes: int
    state_bytes: int
    stack_bytes: int


def is_inside(name: str) -> bool:
    """Whether a path stays in the project, by the rules of any system."""
    path = PureWindowsPath(name)
    return bool(name) and not (path.anchor or ".." in path.parts or "\0" in name)


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    about: str = MARK
    name: str
    model_hash: str
    board: str
    toolchain: str
    sources: tuple[str, ...]
    linker_script: str | None
    project: str = "make"
    models: tuple[ModelFacts, ...] = ()  # `name` and `model_hash` above are the first one's
    options: dict[str, Any] = msgspec.field(default_factory=dict)
    board_definition: dict[str, Any] | None = None  # None for a board of the catalog
    files: dict[str, str] = msgspec.field(default_factory=dict)  # each file's SHA-256

    def text(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self)).decode() + "\n"

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        path = folder / MANIFEST
        try:
            content = path.read_bytes().decode("utf-8-sig")
            if (schema := msgspec.json.decode(content, type=_Version).schema) != SCHEMA:
                raise Refusal("unreadable-project", f"{path} has schema {schema}; this microkiln reads {SCHEMA}")
            return msgspec.json.decode(content, type=cls)
        except OSError as error:
            hint = "`microkiln compile --project make` writes a project that can be built"
            raise Refusal("unreadable-project", f"{path}: {error.strerror}; {hint}") from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise Refusal("unreadable-project", f"{path}: {error}") from None
