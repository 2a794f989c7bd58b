"""True classes in text: a class a line, or a table that says which sample each is for."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import dropwhile, pairwise
from pathlib import Path
from typing import TypeVar

import numpy as np

from microkiln.compiler.ir.tensor import Array
from microkiln.workflows.samples import SampleSet, tables
from microkiln.workflows.samples.files import is_recording, some
from microkiln.workflows.samples.labels import Classes
from microkiln.workflows.samples.names import names_of

_Class = TypeVar("_Class", str, int)

_FILE = re.compile(r".+\.[A-Za-z]{3,4}")
_MAX_NAME_COLUMNS = 16  # names are looked for in this many columns


@dataclass(frozen=True)
class TruthTable:
    header: list[str]
    rows: list[list[str]]
    class_column: int | None  # None unless the header names it

    @classmethod
    def read(cls, path: Path, classes: Classes) -> "TruthTable":
        rows = [cells for _, cells in tables.text_rows(path)]
        for position, cells in enumerate(rows):
            column = tables.class_column(cells)
            if column is not None and not classes.knows(cells[column]):
                return cls._below(cells, rows[position + 1 :], column)
        if rows and rows[0] == ["", "0"]:  # pandas' header for an index and a column with no name
            return cls._below(rows[0], rows[1:], 1)
        if all(len(cells) == 1 for cells in rows) and not any(classes.knows(cells[0]) for cells in rows):
            rows = [cells[0].rsplit(maxsplit=1) for cells in rows]  # such as "a.png 3"
        # Titles and a header of other words have no class in them.
        body = list(dropwhile(lambda cells: not any(map(classes.knows, cells)), rows)) or rows
        if not body:
            raise ValueError("it has no classes")
        if len(widths := set(map(len, body))) > 1:
            odd = next(cells for cells in body if len(cells) != len(body[0]))
            raise ValueError(f"the row {','.join(odd)[:40]!r} has {len(odd)} cells, but the first has {len(body[0])}")
        if len(body) == 1 and all(map(classes.knows, body[0])) and widths != {2}:
            body = [[cell] for cell in body[0]]
        return cls(rows[len(rows) - len(body) - 1] if len(rows) > len(body) else [], body, None)

    @classmethod
    def _below(cls, header: list[str], rows: list[list[str]], column: int) -> "TruthTable":
        if len(header) > 2:  # a table of samples may have units below its header
            rows = list(dropwhile(lambda row: len(row) <= column or not row[column], rows))
        if not (rows := [cells for cells in rows if cells != header]):
            raise ValueError("it has no classes")
        for cells in rows:
            if len(cells) > len(header):
                raise ValueError(f"the row {','.join(cells)[:40]!r} has more cells than the header")
            if len(cells) <= column or not cells[column]:
                raise ValueError(f"the row {','.join(cells)[:40]!r} has no class")
        return cls(header, [cells + [""] * (len(header) - len(cells)) for cells in rows], column)

    @property
    def width(self) -> int:
        return len(self.rows[0])

    def column(self, index: int) -> list[str]:
        return [cells[index] for cells in self.rows]

    def numbers(self) -> Array:
        return np.array([[tables.to_number(cell) for cell in cells] for cells in self.rows])

    def classes(self, name_column: int = 0) -> list[str]:
        if self.class_column is not None:
            return self.column(self.class_column)
        if self.width > 2:
            raise ValueError("it must have one class a line, or a full column named label")
        return self.column(self.width - 1 - name_column)

    def by_name(self, samples: SampleSet, note: Callable[[str], None]) -> list[str] | None:
        """Matches classes to samples by their files' names. Returns None if the table names none of them."""
        columns = [index for index in range(min(self.width, _MAX_NAME_COLUMNS)) if index != self.class_column]
        if len(samples.counts) == 1 and samples.total > 1:  # a number then means a row, not a file such as 1.npy
            columns = [index for index in columns if not all(map(tables.is_number, self.column(index)))]
        found = {index: names_of(samples.counts, samples.folder, self.column(index)) for index in columns}

        def merit(index: int) -> tuple[bool, bool, bool, int]:
            is_index = self.header[index : index + 1] in ([""], ["Unnamed: 0"])
            has_words = not all(map(tables.is_number, self.column(index)))
            return bool(found[index]), not is_index, has_words, len(found[index])

        if not any(found.values()):
            return None
        named = found[best := max(found, key=merit)]
        listed: dict[str, list[str]] = {}
        for name, text in zip(self.column(best), self.classes(best), strict=True):
            listed.setdefault(name, []).append(text)
        claims = Counter(name for names in named.values() for name in names)
        if missing := [os.fspath(file) for file in samples.counts if file not in named]:
            raise ValueError(f"it gives no class for {some(missing)}")
        if shared := [name for name, count in claims.items() if count > 1]:
            files = [os.fspath(file) for file, names in named.items() if shared[0] in names]
            raise ValueError(f"{shared[0]!r} may be any of {some(files)}; give it with its folder and its ending")
        if (unused := [name for name in listed if name not in claims]) and not samples.is_cut:
            note(f"The truth also names files that are not among the samples: {some(unused)}.")
        return [
            text
            for file, count in samples.counts.items()
            for text in of_file(file, count, [text for name in named[file] for text in listed[name]])
        ]

    def by_id(self, samples: SampleSet) -> list[str] | None:
        """Matches classes to the rows of one table or array by their ids. Returns None if there are no ids."""
        classes, files = self.classes(), list(samples.counts)
        if len(files) > 1 or (files and samples.total == 1 and is_recording(files[0])):
            raise ValueError(f"it gives no class for {files[0]}; its first row is {','.join(self.rows[0])[:60]!r}")
        if (column := self._id_column()) is None:
            return None
        ids = self.column(column)
        own = tables.Table.of(files[0]).ids() if files and files[0].suffix.lower() in tables.SUFFIXES else None
        if own == ids or (own is None and _is_rising(ids)):
            return classes
        if own is None:
            raise ValueError(
                f"it gives classes for {some(ids)}, but the samples have no such names. "
                "If its rows are in the samples' order, keep only the column of classes"
            )
        listed = dict(zip(ids, classes, strict=True))
        if len(listed) < len(ids) or len(set(own)) < len(own):
            raise ValueError(f"its ids are not in the order of {files[0].name}, and some stand twice")
        if missing := [each for each in own if each not in listed]:
            raise ValueError(f"it gives no class for the id {some(missing)}")
        return [listed[each] for each in own]

    def _id_column(self) -> int | None:
        """In a wide table, a column holds values unless its header or its files' endings say otherwise."""
        if self.width == 2:
            return int(self.class_column == 0)
        columns = (index for index in range(self.width) if index != self.class_column)
        return next((i for i in columns if tables.is_id(self.header[i]) or _FILE.fullmatch(self.rows[0][i])), None)


def of_file(file: Path, count: int, classes: list[_Class]) -> list[_Class]:
    """A file has one class for all its samples, or one for each."""
    if len(set(classes)) == 1:
        return classes[:1] * count
    if len(classes) != count:
        held = f", which has {count:,} samples" * (count > 1)
        raise ValueError(f"it gives {len(classes):,} classes for {file}{held}: {some(list(map(str, classes)))}")
    return classes


def _is_rising(ids: Sequence[str]) -> bool:
    return all(each.isdecimal() for each in ids) and all(a < b for a, b in pairwise(map(int, ids)))
