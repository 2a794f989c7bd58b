"""How a self-test checks a model's layers without storing them.

Each byte or value gets a pseudo-random weight from its position. Bytes that must be exact are summed into one word.
Values that rounding may move are cut into runs, and each run's sum must lie within a tolerance. `layer_checks.c.j2`
has the same arithmetic.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from microkiln.compiler.ir.graph import Graph
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.lowering.program import Program
from microkiln.compiler.numerics.rounding_error import UNIT, is_float
from microkiln.compiler.numerics.tolerance import FLUSHED, Tolerance, Uncertainty

HASHED, SKIPPED = "bytes", "nothing"
_RUNS = 256  # a model gets about this many runs, since each takes 8 bytes of flash
_SHORTEST_RUN = 64
_SUMMED_TYPES = ("float32", "int8", "uint8", "int16", "int32")
_STEP = 4  # a sum moves by at most this if two of its integers are each off by one

Values = Mapping[Tensor, Array]


@dataclass(frozen=True)
class LayerChecks:
    kinds: list[str]  # for each probe of the program: HASHED, SKIPPED, or the type of the values to sum
    hash: int
    run: int  # how many values a run has
    sums: list[float]  # each run's right sum, and then its tolerance


@dataclass(frozen=True, eq=False)
class _Part:
    """The values of one of the imported graph's tensors that a probe shows."""

    tensor: Tensor
    places: Array | slice

    def of(self, values: Values) -> Array:
        return np.asarray(values[self.tensor]).ravel()[self.places]


class LayerCheckBuilder:
    """It is given the trials of the perturbed reference one by one, so that none has to be kept."""

    def __init__(self, program: Program, source: Graph, right: Values, uncertainty: Uncertainty) -> None:
        self._right, self._inexact, self._parts = right, uncertainty.inexact, list(_parts(program, source))
        unsure = [part for part in self._parts if part and (is_float(part.tensor) or part.tensor in self._inexact)]
        self._run = max(_SHORTEST_RUN, sum(part.of(right).size for part in unsure) // _RUNS)
        self._tolerances = {
            part: Tolerance(self._sums(part.of(right)), False, part.tensor in uncertainty.chaotic) for part in unsure
        }

    def admit(self, trial: Values) -> None:
        for part, tolerance in self._tolerances.items():
            tolerance.admit(self._sums(part.of(trial)))

    @np.errstate(all="ignore")
    def finish(self, is_steady: bool) -> LayerChecks | None:
        """`is_steady` says that no trial moved an integer."""
        kinds, exact, sums = list[str](), list[bytes](), list[float]()
        for part in self._parts:
            if part is None:
                kinds.append(SKIPPED)
            elif not is_float(part.tensor) and (is_steady or part.tensor not in self._inexact):
                kinds.append(HASHED)
                exact.append(part.of(self._right).tobytes())
            elif part.tensor.type.dtype in _SUMMED_TYPES and _fits(pairs := self._bounded(part)):
                kinds.append(part.tensor.type.dtype)
                sums += pairs.ravel().tolist()
            else:
                kinds.append(SKIPPED)
        data = np.frombuffer(b"".join(exact), np.uint8)
        hashed = int(((_scrambled(data.size) | 1) * data).sum(dtype=np.uint32))
        return LayerChecks(kinds, hashed, self._run, sums) if set(kinds) - {SKIPPED} else None

    def _bounded(self, part: _Part) -> Array:
        values, tolerance = part.of(self._right), self._tolerances[part]
        magnitudes = self._sums(values, absolute=True)
        tolerance.widen(
            np.maximum(2 * UNIT * (2 + math.sqrt(self._run)) * magnitudes, _STEP * (not is_float(part.tensor)))
        )
        return np.column_stack([self._sums(values), tolerance.values + FLUSHED])

    @np.errstate(all="ignore")
    def _sums(self, values: Array, absolute: bool = False) -> Array:
        """Each run's weighted sum. Weights are from 1 to 2, of either sign. A value that is not finite counts as 1."""
        weights = (_scrambled(values.size) & 0x807F_FFFF | 0x3F80_0000).view(np.float32)
        terms = weights * np.where(np.isfinite(values), values, 1).astype(np.float64)
        return np.add.reduceat(abs(terms) if absolute else terms, np.arange(0, values.size, self._run))


def _parts(program: Program, source: Graph) -> Iterator[_Part | None]:
    """One part per probe. None stands for a view, a tensor that the imported graph lacks, or a model output."""
    outputs, starts = {port.tensor for port in source.outputs}, dict[Tensor, int]()
    counterparts = {each: program.graph.counterpart(each, source) for layer in program.steps for each in layer.outputs}
    for probe in program.probes:
        start = starts.get(probe.tensor, 0)
        starts[probe.tensor] = end = start + probe.size // probe.tensor.type.element_bytes
        tensor, places = counterparts.get(probe.tensor) or (None, None)
        if tensor is None or tensor in outputs:
            yield None
        else:
            yield _Part(tensor, slice(start, end) if places is None else places.ravel()[start:end])


def _fits(pairs: Array) -> bool:
    """Whether the firmware's sums stay far from overflowing. A mask that holds the lowest float breaks this."""
    return bool(abs(pairs).max() < 2.0**100)


def _scrambled(count: int) -> Array:
    words = np.arange(1, count + 1, dtype=np.uint32) * np.uint32(2654435761)
    return (words ^ words >> 15) * np.uint32(2246822519)
