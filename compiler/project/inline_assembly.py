"""Assembly as C, for builds that take no .S file or do not give it the core's flags."""

import re
from dataclasses import dataclass
from itertools import groupby

from microkiln.templates import Template

_LINES = 32  # limits each statement, since C99 promises strings of only 4,095 characters


@dataclass(frozen=True)
class _Statements(Template):
    path = "model/inline_assembly.c.j2"
    groups: list[list[str]]  # each holds either preprocessor lines or the lines of one `__asm__`


def as_c(assembly: str) -> str:
    """The assembly may use the preprocessor's conditions, but not its macros."""
    bare = re.sub(r"/\*.*?\*/|//[^\n]*", "", assembly, flags=re.S)
    lines = (line.strip() for line in bare.splitlines() if line.strip())
    runs = (list(run) for _, run in groupby(lines, lambda line: line.startswith("#")))
    return _Statements([run[start : start + _LINES] for run in runs for start in range(0, len(run), _LINES)]).render()
