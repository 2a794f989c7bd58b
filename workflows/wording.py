"""Results in words, for the terminal, the report and the suites alike."""

import os
import re
import shlex
from collections.abc import Sequence
from itertools import groupby

from microkiln.workflows.results import Difference, Estimate, RunResult

_ORACLES = {"reference": "the reference", "expected": "the expected outputs"}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def command_line(words: Sequence[str]) -> str:
    """Quoted for a POSIX shell, or on Windows for cmd and PowerShell."""
    if os.name != "nt":
        return shlex.join(words)
    return " ".join(word if re.fullmatch(r"[\w.:/\\=+-]+", word) else f'"{word}"' for word in words)


def operator_numbers(source_ops: Sequence[int]) -> str:
    """With runs as 3-7."""
    runs = ([op for _, op in run] for _, run in groupby(enumerate(source_ops), lambda pair: pair[1] - pair[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def layer_name(name: str, source_ops: Sequence[int]) -> str:
    return name if name.count("+") < 2 else f"{len(source_ops)} operators"


def shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def misfit(estimate: Estimate) -> str:
    return f"It does not fit. The least SRAM that would do is {estimate.min_sram_bytes:,} bytes."


def verdict(result: RunResult) -> tuple[str, list[str]]:
    """PASS, FAIL or NOT COMPARED, and the lines that say why."""
    samples = counted(result.samples or 0, "sample")
    if result.compared_with is None:
        why = f"{samples} ran with no fault or finding, but a Vela file has no reference. Use --expect."
        return "NOT COMPARED", [why]
    if result.compared_samples != result.samples:
        samples = f"the first {result.compared_samples:,} of {samples}"
    other = _ORACLES.get(result.compared_with, result.compared_with)
    rule = "as given" if result.tolerance_for == "given" else f"the default for {result.tolerance_for} arithmetic"
    allowed = f" (tolerance {result.tolerance:.3g}, {rule})" if result.tolerance else ""
    if not (wrong := result.mismatch):
        closeness = f"within {result.max_error:.3g} of" if result.max_error else "bit-exact with"
        return "PASS", [f"{closeness} {other} on {samples}{allowed}"]
    differ = f"{counted(wrong['count'], 'value')} differ{'s' * (wrong['count'] == 1)}"
    return "FAIL", [
        f"{differ} from {other} in {samples}, by up to {result.max_error:g}{allowed}.",
        f"The first is output {wrong['output']} of sample {wrong['sample']} at {wrong['index']}: "
        f"{wrong['found']:.8g}, not {wrong['expected']:.8g}.",
        *(_difference(result.first_difference) if result.first_difference else ()),
    ]


def _difference(first: Difference) -> list[str]:
    operators = f"operator{'s' * (len(first['source_ops']) > 1)} {operator_numbers(first['source_ops'])}"
    values = "; ".join(
        f"{each['index']} is {each['found']:.8g}, not {each['expected']:.8g}" for each in first["values"]
    )
    return [
        f"The first layer that differs is {operators} ({first['name']}) on {first['target'] or 'no backend'}: "
        f"{first['count']:,} of {first['size']:,} values of {first['tensor']!r}, by up to {first['max_error']:g}.",
        f"In sample {first['sample']}, {values}.",
        *filter(None, [first["cause"]]),
        f"To reproduce it: {first['command']}",
    ]
