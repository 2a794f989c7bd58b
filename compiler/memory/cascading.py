"""Trades time for memory: chooses among the stages the fastest that cover the model, for each size of arena."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from microkiln.compiler.interface.layer import Layer
from microkiln.compiler.ir.graph import Graph
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.memory.cascades import MAX_CHAIN, Cascade, StageFinder

_PACES = (1, 2, 4)  # rows of a chain's first layer in each turn
_STEP = 0.97  # between the sizes that are offered


@dataclass(frozen=True)
class Cascading:
    stages: Sequence[Cascade] = ()

    @cached_property
    def size(self) -> int:
        return max((stage.size for stage in self.stages), default=0)

    @cached_property
    def cycles(self) -> int:
        return sum(stage.cycles for stage in self.stages)

    @cached_property
    def flash_bytes(self) -> int:
        """Roughly, of the loops and their tables."""
        return sum(80 * len(stage.layers) for stage in self.stages if stage.cycles)


def stagings(graph: Graph, layers: Sequence[Layer], homes: Container[Tensor]) -> list[Cascading]:
    """From the fastest to the smallest, each the fastest for its size."""
    finder = StageFinder(graph, layers, homes)
    options = [list(finder.single(layer)) for layer in layers]
    smallest = [min(stage.size for stage in each) for each in options]
    ceiling = max((each[0].size for each in options), default=0)
    for index, each in enumerate(options):
        # A chain is of use only if it takes in a layer that is near the peak.
        if max(smallest[index : index + MAX_CHAIN]) * 8 > ceiling:
            each += (stage for pace in _PACES for stage in finder.chains(index, pace, smallest))
    least = [0] * (len(layers) + 1)
    for index in reversed(range(len(layers))):
        least[index] = min(max(stage.size, least[stage.layers.stop]) for stage in options[index])
    found = [_fastest(options, ceiling)]
    while found[-1].size > least[0]:
        found.append(_fastest(options, max(least[0], int(found[-1].size * _STEP))))
    return found


def _fastest(options: Sequence[Sequence[Cascade]], size: int) -> Cascading:
    cycles = [0.0] * (len(options) + 1)
    best: dict[int, Cascade] = {}
    for index in reversed(range(len(options))):
        fitting = [(s.cycles + cycles[s.layers.stop], s.size, s) for s in options[index] if s.size <= size]
        cycles[index], _, best[index] = min(fitting, key=lambda each: each[:2], default=(np.inf, 0, options[index][0]))
    stages, index = [], 0
    while index < len(options):
        stages.append(best[index])
        index = best[index].layers.stop
    return Cascading(stages)
