"""Which fields of a flatbuffer's table are set. One that a newer schema has added would otherwise go unseen."""

from functools import cache
from typing import Any

import flatbuffers
import tflite

_FIRST_SLOT, _SLOT_BYTES = 4, 2  # in a vtable, after its own size and that of its table
_MOST_SLOTS = 64


def slot(number: int) -> int:
    """The place of a field in its table's vtable."""
    return _FIRST_SLOT + _SLOT_BYTES * number


def field_after(table: Any, count: int) -> int | None:
    """The number of a field that this `flatbuffers.Table` has, beyond its first `count`."""
    vtable = table.Pos - table.Get(flatbuffers.number_types.SOffsetTFlags, table.Pos)
    stored = (table.Get(flatbuffers.number_types.VOffsetTFlags, vtable) - _FIRST_SLOT) // _SLOT_BYTES
    return next((number for number in range(count, min(stored, _MOST_SLOTS)) if table.Offset(slot(number))), None)


def unknown_field(table: Any) -> int | None:
    """The number of a field that it has and the schema of the package tflite lacks."""
    return field_after(table._tab, _blank(type(table).__name__)[0])


def changed_fields(options: Any) -> list[str]:
    """The names of the fields that are not at their defaults."""
    kind = type(options).__name__
    blank = _blank(kind)[1]

    def is_changed(name: str) -> bool:
        getter = f"{name}Length" if hasattr(options, f"{name}Length") else name
        return bool(getattr(options, getter)() != getattr(blank, getter)())

    return list(filter(is_changed, _names(kind)))


@cache
def _names(kind: str) -> list[str]:
    return [name.removeprefix(f"{kind}Add") for name in vars(tflite) if name.startswith(f"{kind}Add")]


@cache
def _blank(kind: str) -> tuple[int, Any]:
    """The number of fields in such a table, and one that has none set."""
    builder = flatbuffers.Builder()
    getattr(tflite, f"{kind}Start")(builder)
    count = len(builder.current_vtable)
    builder.Finish(builder.EndObject())
    return count, getattr(tflite, kind).GetRootAs(builder.Output())
