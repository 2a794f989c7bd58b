"""The names of a model's classes, and which class a name or a number means."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import dropwhile

import numpy as np

from microkiln.compiler.ir.tensor import Array
from microkiln.workflows.samples.tables import is_number, plain, to_number

_SPELLINGS: tuple[Callable[[str], str], ...] = (str, plain, lambda name: " ".join(plain(name).casefold().split()))
_NUMBER = r"(?P<number>\d{1,9}(\.0+)?([eE]\+\d\d)?)"
_NUMBERED = (
    re.compile(rf'"?{_NUMBER}"?[\s:,;|]++(?P<name>.+)'),
    re.compile(rf'(?P<name>.+)[\t:,;|] *+"?{_NUMBER}"?'),
)


class Classes:
    """A model's classes. `count` is None if the model does not tell. Each line has a name, and perhaps its number."""

    def __init__(self, count: int | None, lines: Sequence[str] = ()) -> None:
        self.count = count
        self.names = [name for line in lines if (name := _cell(line))]
        listed = _numbered_names(self.names)
        self.names = [listed[number] for number in sorted(listed)] or self.names
        numbers = sorted(listed) if listed and 0 not in listed else list(map(_whole, self.names))
        self._by_number = {number: index for index, number in enumerate(numbers) if number is not None}
        self._by_spelling: list[dict[str, list[int]]] = [{} for _ in _SPELLINGS]
        for spelling, indices in zip(_SPELLINGS, self._by_spelling, strict=True):
            for index, name in enumerate(self.names):
                indices.setdefault(spelling(name), []).append(index)

    def name_of(self, index: int) -> str:
        return self.names[index] if index in range(len(self.names)) else str(index)

    def knows(self, text: str) -> bool:
        return bool(self._named(text)) or self._numbered(text) is not None

    def indices(self, texts: Sequence[str], are_names: bool = False, evidence: Iterable[str] = ()) -> Array:
        """Finds the class that each text means.

        Labels may be numbers themselves. Then the texts' numbers are all labels or all indices, whichever fits. Where
        both do, only `are_names` can decide. `evidence` has the classes of the same data set's other samples.
        """
        distinct = list(dict.fromkeys([*texts, *filter(self.knows, dict.fromkeys(evidence))]))
        found = {text: self._index(text) for text in distinct}
        numbers = [text for text in distinct if _whole(text) is not None]
        if any(self._named(text) for text in numbers):
            unnamed = [text for text in numbers if not self._named(text)]
            unnumbered = [text for text in numbers if self._numbered(text) is None]
            if unnamed and unnumbered:
                raise ValueError(f"{unnamed[0]} is not among the labels, and {unnumbered[0]} is not a class's number")
            differing = [text for text in numbers if found[text] != self._numbered(text)]
            if unnamed:
                found |= {text: _whole(text) or 0 for text in numbers}
            elif differing and not unnumbered and not are_names:
                raise ValueError(
                    f"{differing[0]} is ambiguous: it may be the number of a class, counted from 0, or the label of "
                    f"class {found[differing[0]]}. For numbers leave out --labels; for labels use words in both files"
                )
        return np.array([found[text] for text in texts])

    def _index(self, text: str) -> int:
        if len(named := self._named(text)) > 1:
            raise ValueError(f"{text[:40]!r} is ambiguous, as it is the label of the classes {named[0]} and {named[1]}")
        if (index := named[0] if named else self._numbered(text)) is not None:
            return index
        if self.count and _whole(text) is not None:
            raise ValueError(f"it has the class {text}, but the model's are 0 to {self.count - 1}")
        advice = "it is not among the labels" if self.names else "to use names, list them in order with --labels"
        raise ValueError(f"{text[:40]!r} is not a class's number, and {advice}")

    def _named(self, text: str) -> list[int]:
        for spelling, indices in zip(_SPELLINGS, self._by_spelling, strict=True):
            if spelling(text) in indices:
                return indices[spelling(text)]
        return [self._by_number[number]] if (number := _whole(text)) in self._by_number else []

    def _numbered(self, text: str) -> int | None:
        number = _whole(text)
        return number if number is not None and (self.count is None or number in range(self.count)) else None


def _numbered_names(lines: Sequence[str]) -> dict[int, str]:
    """The names by their numbers. It is empty unless the lines below any titles are numbered from 0 or from 1."""
    for pattern in _NUMBERED:
        found = list(dropwhile(lambda match: not match, map(pattern.fullmatch, lines)))
        listed = {int(float(match["number"])): _cell(match["name"]) for match in found if match}
        # "1 cat" and "2 dog" are numbered. "1 euro" and "2 euro" are names, as are "none", "1 euro" and "2 cent".
        first = int(0 not in listed and len(set(listed.values())) == len(lines))
        if len(found) > 1 and sorted(listed) == list(range(first, first + len(found))):
            return listed
    return {}


def _whole(text: str) -> int | None:
    number = to_number(text) if is_number(text) else 0.5
    return int(number) if number.is_integer() and abs(number) < 2**53 else None


def _cell(line: str) -> str:
    """Strips the quotes and the empty cells that a spreadsheet adds."""
    text = line.strip().strip("\ufeff\u200b").strip(",;\t ")
    return text[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', text) else text
