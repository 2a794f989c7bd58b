"""How far a right answer may lie from another right answer, value by value."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from microkiln.compiler.ir.graph import Graph, Node
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.numerics.rounding_error import UNIT, is_float, is_hybrid, is_inexact

Arithmetic = Literal["integer", "float", "hybrid"]

TRIALS = 64  # runs of the perturbed reference before a difference counts as wrong
_MARGIN = 1.5  # the tolerance is this many times the largest difference in those trials
_OWN_ERROR = 8 * UNIT
FLUSHED = 2.0**-120  # Helium takes denormal numbers for 0


def arithmetic_of(graph: Graph, is_foreign: bool = True) -> Arithmetic:
    """Conversions to and from float are exact, so float ports around an integer core leave it "integer".

    Hybrid layers are float ones to microkiln, so they count only against another runtime's, `is_foreign`, answers.
    """
    if is_foreign and any(map(is_hybrid, graph.nodes)):
        return "hybrid"
    return "float" if any(map(is_inexact, graph.nodes)) else "integer"


def errors_of(found: Array, expected: Array) -> Array:
    """Each value's distance from the right one. NaN equals NaN, and is infinitely far from all else."""
    with np.errstate(invalid="ignore"):
        distance = np.nan_to_num(abs(found.astype(float) - expected.astype(float)), nan=np.inf, posinf=np.inf)
    if found.dtype.kind != "f":
        return np.asarray(np.maximum(distance, found != expected))  # a float64 cannot tell large int64s apart
    return np.where((found == expected) | (np.isnan(found) & np.isnan(expected)), 0, distance)


@dataclass(frozen=True)
class Uncertainty:
    """The tensors that rounding can move."""

    inexact: frozenset[Tensor]
    # These come of weighing many integers that were rounded from floats. No trial flips just the same roundings.
    chaotic: frozenset[Tensor]

    @classmethod
    def of(cls, nodes: Iterable[Node], graph: Graph | None = None) -> "Uncertainty":
        """With the `graph`, it also follows the states from one run into the next."""
        inexact, chaotic, nodes, known = set[Tensor](), set[Tensor](), list(nodes), -1
        while known < (known := len(inexact) + len(chaotic)):
            for node in nodes:
                moved = inexact.intersection(node.inputs)
                if moved or is_inexact(node):
                    inexact.update(node.outputs)
                if not chaotic.isdisjoint(moved) or (not all(map(is_float, moved)) and node.op.macs(node)):
                    chaotic.update(node.outputs)
            for each in (inexact, chaotic):
                each.update([state.before for state in (graph.states if graph else ()) if state.after in each])
        return cls(frozenset(inexact), frozenset(chaotic))

    def tolerance(self, tensor: Tensor, right: Array) -> "Tolerance":
        return Tolerance(right, tensor in self.inexact, tensor in self.chaotic)


class Tolerance:
    """How far each value of an array may be off. It starts at the value's last bits, and widens with each trial."""

    def __init__(self, right: Array, is_inexact: bool, is_chaotic: bool = False) -> None:
        self._right, self._is_chaotic, self._spread = right, is_chaotic, np.zeros(right.shape)
        self._step = np.inf  # the least by which a trial has moved any value
        self._least: Array | float = 0.0
        if is_inexact and right.dtype.kind == "f":
            self._least = _OWN_ERROR * np.nan_to_num(np.abs(right, dtype=float), posinf=0) + FLUSHED

    @property
    def values(self) -> Array:
        spread = np.maximum(self._spread, self._step) if self._step < np.inf else self._spread
        return np.asarray(self._least + _MARGIN * spread)

    def widen(self, errors: Array) -> None:
        """A trial that overflows, or leaves a function's domain, excuses nothing."""
        self._spread = np.maximum(self._spread, np.nan_to_num(errors, posinf=0))

    def admit(self, trial: Array) -> None:
        self.widen(errors := errors_of(trial, self._right))
        if self._is_chaotic:
            self._step = errors[errors > 0].min(initial=self._step)
