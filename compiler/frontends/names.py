"""A computed tensor bears a name from the model file only if it holds that value. The others say how they differ."""

from collections import Counter
from collections.abc import Container

from microkiln.compiler.ir.tensor import derived_name


class Names:
    """Derives names that are not the file's, and never the same one twice."""

    def __init__(self, in_file: Container[str]) -> None:
        self._in_file, self._counts = in_file, Counter[str]()

    def derive(self, name: str, what: str) -> str:
        while True:
            self._counts[first := derived_name(name, what)] += 1
            found = first if self._counts[first] == 1 else derived_name(name, f"{what} {self._counts[first]}")
            if found not in self._in_file:
                return found
