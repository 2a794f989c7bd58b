"""Writes the table of operators into docs/operators.md: python -m tests.support.operator_table"""

import re
from collections import defaultdict

from microkiln.compiler import ops
from microkiln.compiler.backends import BUILT_IN
from microkiln.compiler.frontends.tflite import control, operators
from microkiln.compiler.ops.quantized import NUMBERS, PLAIN
from microkiln.compiler.patterns.language import Either, OperatorCall, Where
from tests.support.environment import ROOT

PAGE = ROOT / "docs" / "operators.md"
_TABLE = re.compile(r"^\| Operators \| Types \| Other backends \|\n(?:\|.*\n)*", re.M)

# The operators of a file that have no class of their own name, by what they become. None takes any type.
_BECOME = {
    **dict.fromkeys(["EXPAND_DIMS", "SQUEEZE"], "RESHAPE"),
    **dict.fromkeys(["REVERSE_V2", "SPLIT", "SPLIT_V", "STRIDED_SLICE", "UNPACK"], "SLICE"),
    **dict.fromkeys(
        ["TFLM_DECODE", "BROADCAST_ARGS", "FILL", "RANGE", "RANK", "SHAPE", "ZEROS_LIKE", *control.HANDLERS]
    ),
    "BROADCAST_TO": "TILE",
    "EMBEDDING_LOOKUP": "GATHER",
    "PACK": "CONCATENATION",
    "PADV2": "PAD",
    "SELECT": "SELECT_V2",
}
_MADE_OF_OTHERS = {
    "CIRCULAR_BUFFER": ("int8",),
    "ONE_HOT": ("int32", "int64"),
    "RFFT2D": ("float32",),
    "SIGN": PLAIN,
    "SignalDelay": ("int16",),
    **dict.fromkeys(["COMPLEX_ABS", "IMAG", "REAL"], ("complex64",)),
}


def imported():
    """The names of all operators that a .tflite file may have, but Vela's."""
    names = {*operators.NAMES, *control.HANDLERS} - {operators.ETHOS_U}
    return {name.removeprefix("CUSTOM:") for name in names}


def _roots(expression):
    if isinstance(expression, Either):
        return {name for choice in expression.choices for name in _roots(choice)}
    if isinstance(expression, Where):
        return _roots(expression.inner)
    return {expression.name} if isinstance(expression, OperatorCall) else set()


def table():
    others = {
        backend.name: {name for pattern in backend().patterns() for name in _roots(pattern.pattern)}
        for backend in BUILT_IN
        if backend.name != "c"
    }
    alike = defaultdict(list)
    for name in sorted(imported(), key=str.upper):
        own = _BECOME.get(name, name)
        types = _MADE_OF_OTHERS.get(name) or (ops.OPERATORS[own].dtypes if own else None)
        is_any = types is None or {*NUMBERS, "bool"} <= set(types)
        takers = ", ".join(backend for backend, names in others.items() if own in names)
        alike["Any" if is_any else ", ".join(types), takers].append(name)
    rows = [f"| {', '.join(names)} | {types} | {takers} |" for (types, takers), names in alike.items()]
    head = ["| Operators | Types | Other backends |", "|---|---|---|"]
    return "".join(f"{row}\n".replace("|  |", "| |") for row in (*head, *rows))


def current_page():
    text, count = _TABLE.subn(lambda _: table(), PAGE.read_text("utf-8"))
    assert count == 1, f"{PAGE} has {count} operator tables"
    return text


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
