"""Numbers in CSV files. What could be read in two ways is refused, with its line."""

import csv
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

from microkiln.compiler.ir.tensor import Array
from microkiln.text_files import open_text

SUFFIXES = (".csv", ".tsv")
CLASS_COLUMNS = ("label", "labels", "class", "target", "y_true")

_ID = re.compile(r"|unnamed: 0|id|index|name|(image|img|sample|row|file)[ _]?(id|name)?|(file)?path")
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|mean|average):?", re.IGNORECASE)
_SNIFFED_LINES = 100
_SHORTEST_NUMBERED_HEADER = 4  # fewer numbers in a row, such as 0,1,2, may well be data
_NUMBER = re.compile(r"[+-]?((\d++[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf|infinity|nan)", re.IGNORECASE | re.ASCII)
_MAYBE_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_ERROR = re.compile(r"#([A-Z/0]+[!?]|N/?[ADV]\b|#+[,;\t])")  # a spreadsheet's error value, which is not a comment
_PLAIN = str.maketrans({"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-"} | dict.fromkeys("\ufeff\u200b\x1a"))
_TRUTHS = {"true": "1", "false": "0"}

Row = tuple[int, list[str]]  # a line's number and its cells


@dataclass(frozen=True)
class Table:
    """A table reads its rows again for each use, so that they are never all in memory."""

    path: Path
    delimiter: str | None  # None for spaces
    header: list[str]
    first_line: int
    id_is_value: bool = False

    @classmethod
    def of(cls, path: Path) -> "Table":
        """Titles and a header may stand above the numbers."""
        delimiter, header = _delimiter(path), list[str]()
        for line, cells in _rows(path, delimiter):
            is_named = len(cells) == len(header) and cells[0] != ""
            if not (_is_heading(cells) or (_is_numbered(cells) and not is_named)):
                return cls(path, delimiter, header, line)
            if len(cells) >= len(header) and class_column(header) is None:
                header = cells
        raise ValueError("it has no rows of numbers")

    @property
    def has_ids(self) -> bool:
        return bool(self.header) and self.header[0].lower() in ("", "unnamed: 0", "id") and not self.id_is_value

    def for_samples_of(self, size: int) -> "Table":
        """A column named id is a value like any other if a sample needs it."""
        is_needed = self.has_ids and self.header[0].lower() == "id" and len(self.value_names) == size - 1
        return replace(self, id_is_value=is_needed)

    @cached_property
    def may_start_with_header(self) -> bool:
        """Whether its first row is what pandas writes above a few unnamed columns."""
        first = [cells for _, cells in islice(self.rows(), 2)]
        return len(first) > 1 and len(self.header) != len(first[0]) and first[0] == _counting(len(first[0]))

    @property
    def value_names(self) -> list[str]:
        return [name for at, name in enumerate(self.header) if at not in self._left_out]

    @property
    def _left_out(self) -> set[int | None]:
        return {class_column(self.header), 0 if self.has_ids else None} - {None}

    def below_first_row(self) -> "Table":
        line, cells = next(self.rows())
        return replace(self, header=cells, first_line=line + 1)

    def ids(self) -> list[str] | None:
        return [cells[0] for _, cells in self.rows()] if self.has_ids else None

    def rows(self) -> Iterator[Row]:
        """Skips a header that is repeated, as in files that were joined."""
        repeated = None if all(map(is_number, self.header)) else self.header
        return (row for row in _rows(self.path, self.delimiter) if row[0] >= self.first_line and row[1] != repeated)

    def numbers(self) -> Iterator[Array]:
        """Yields each row without its class or its id. All must be as long as the first."""
        left_out, width, marks = self._left_out, None, _Marks(self.delimiter)
        for line, cells in self.rows():
            if len(cells) != (width := width or len(cells)):
                raise ValueError(f"line {line} has {len(cells)} values, but line {self.first_line} has {width}")
            if left_out and width > len(self.header):
                raise ValueError(f"line {line} has {width} values, but the header names {len(self.header)}")
            if cells == self.header and width >= _SHORTEST_NUMBERED_HEADER:
                raise ValueError(f"line {line} may be the header again, or a sample; delete it, or write its 0 as 0.0")
            if self.has_ids and _SUMMARY.fullmatch(cells[0]):
                raise ValueError(f"line {line} is named {cells[0]!r}, so it seems to be no sample; delete or rename it")
            yield np.array([marks.number(cell, line, at) for at, cell in enumerate(cells) if at not in left_out])
        marks.require_certain()


class _Marks:
    """Finds out whether a point or a comma is the decimal mark."""

    def __init__(self, delimiter: str | None) -> None:
        self._usual = "," if delimiter == ";" else "."
        self._first: dict[str, str] = {}  # where each mark was first seen
        self._is_certain = False

    def number(self, cell: str, line: int, column: int) -> float:
        if not is_number(cell):
            what = f"has {cell[:40]!r}, which is not a plain number" if cell else "is empty"
            raise ValueError(f"line {line}, column {column + 1} {what}")
        if mark := "." if "." in cell else "," if "," in cell else None:
            if mark not in self._first:
                self._first[mark] = f"{cell!r} on line {line}"
            if len(self._first) > 1:
                raise ValueError(f"it has both {' and '.join(self._first.values())}; use one decimal mark")
            self._is_certain = self._is_certain or mark == self._usual or not _MAYBE_GROUPED.fullmatch(cell)
        return to_number(cell)

    def require_certain(self) -> None:
        for where in () if self._is_certain else self._first.values():
            raise ValueError(f"{where} may have a decimal mark or a thousands separator; save it as 1234 or 1.2340")


def class_column(header: list[str]) -> int | None:
    """The column that holds the classes. One named label outranks one named class or target."""
    named = [index for index, name in enumerate(header) if name.lower() in CLASS_COLUMNS]
    named = [index for index in named if header[index].lower().startswith("label")] or named
    if len(named) > 1:
        raise ValueError(f"both {header[named[0]]!r} and {header[named[1]]!r} may hold the classes; name one label")
    return named[0] if named else None


def is_id(name: str) -> bool:
    """Whether a column of that name says which sample a row is for."""
    return bool(_ID.fullmatch(name.lower()))


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell)) or cell.lower() in _TRUTHS


def to_number(cell: str) -> float:
    return float(_TRUTHS.get(cell.lower()) or cell.replace(",", "."))


def text_rows(path: Path) -> Iterator[Row]:
    """Reads a file of words, in which spaces separate nothing."""
    return _rows(path, _delimiter(path) or ",")


def _is_numbered(cells: list[str]) -> bool:
    """pandas calls unnamed columns 0, 1, 2 and so on."""
    numbers = [cell for cell in cells if is_number(cell)]
    is_marked = cells[0] == "" or any(cell.lower() in CLASS_COLUMNS for cell in cells)
    return numbers == _counting(len(numbers)) and (is_marked or len(numbers) >= _SHORTEST_NUMBERED_HEADER)


def _counting(count: int) -> list[str]:
    return [str(number) for number in range(count)]


def _is_heading(cells: list[str]) -> bool:
    return cells[0].endswith(":") or not any(is_number(cell) or _ERROR.match(cell) for cell in cells)


def _delimiter(path: Path) -> str | None:
    with open_text(path) as file:
        lines = list(islice(filter(_has_content, file), _SNIFFED_LINES))
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0], re.IGNORECASE)):
        return declared[1]
    # Titles may hold anything, so the later lines decide.
    later = [re.sub(r'"[^"]*"', "", line.strip(" \n")) for line in lines[len(lines) // 2 :]]
    return next((mark for mark in ";\t|," if any(mark in line.strip("\t") for line in later)), None)


def _has_content(line: str) -> bool:
    start = line.lstrip(' "')
    return bool(line.strip(" \t\n,;\x1a")) and not (start.startswith("#") and not _ERROR.match(start))


def _rows(path: Path, delimiter: str | None) -> Iterator[Row]:
    with open_text(path) as file:
        lines = (line if _has_content(line) else "" for line in file)
        reader = csv.reader(lines, delimiter=delimiter or " ", skipinitialspace=True)
        try:
            for raw in reader:
                cells = [cell.strip() if cell.isascii() else plain(cell) for cell in raw]
                while cells and not cells[-1]:
                    cells.pop()
                if cells and not cells[0].lower().startswith("sep="):
                    yield reader.line_num, cells
        except csv.Error as error:
            raise ValueError(f"line {reader.line_num}: {error}") from None


def plain(cell: str) -> str:
    """Normalises a cell, so that all of Unicode's ways to spell it are equal."""
    return unicodedata.normalize("NFKC", cell).translate(_PLAIN).strip()
