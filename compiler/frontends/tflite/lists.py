"""Finds where a loop writes an item of a list.

The converter spells that as the items before it, the new one and the items after it, concatenated. The two slices
change their shapes from step to step, but the whole does not.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from microkiln.compiler.frontends.tflite.file import TfliteFile
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.limits import RANK
from microkiln.compiler.ir.tensor import Tensor, TensorType
from microkiln.compiler.ops import Concatenation
from microkiln.compiler.ops.indexing import DynamicUpdateSlice


@dataclass(frozen=True)
class ListWrite:
    """Operators by their positions, and tensors by their indices."""

    slices: tuple[int, int]
    concatenation: int
    operands: tuple[int, int, int]  # the list, the item, and its index as an array of one

    @staticmethod
    def nodes(operands: list[Tensor], output: Tensor) -> list[Node]:
        items, item, index = operands
        rank = len(items.shape)
        rest = [Tensor.constant(f"{output.name}.rest", np.zeros(rank - 1, index.type.dtype))] * (rank > 1)
        begin = Tensor(f"{output.name}.begin", TensorType(index.type.dtype, (rank,)))
        return [
            Node(Concatenation(0), (index, *rest), (begin,)),
            Node(DynamicUpdateSlice(), (items, item, begin), (output,)),
        ]


def list_writes(file: TfliteFile, subgraph: Any) -> Iterator[ListWrite]:
    operators, numbers = file.elements(subgraph, "Operators"), file.numbers
    makers = {index: position for position, each in enumerate(operators) for index in numbers(each, "Outputs")}
    uses = Counter([*(index for each in operators for index in numbers(each, "Inputs")), *numbers(subgraph, "Outputs")])

    def made_by(index: int, name: str, count: int) -> list[int]:
        """The inputs of the operator that computes the tensor. Raises LookupError if that is of another kind."""
        maker = operators[makers[index]]
        require(file.operator_name(maker) == name and maker.InputsLength() >= count)
        return numbers(maker, "Inputs")

    def is_all(index: int, value: int) -> bool:
        tensor = file.tensor(subgraph, index)
        return tensor.is_constant and tensor.type.size <= RANK.most and bool((tensor.values == value).all())

    def require(condition: bool) -> None:
        if not condition:
            raise LookupError

    for index, position in makers.items():
        try:
            head, item, tail = made_by(index, "CONCATENATION", 3)
            (items, start, size), (same, begin, rest) = made_by(head, "SLICE", 3), made_by(tail, "SLICE", 3)
            (at, whole), (after, zeros) = made_by(size, "CONCATENATION", 2), made_by(begin, "CONCATENATION", 2)
            counter, one = made_by(made_by(after, "RESHAPE", 1)[0], "ADD", 2)
            require(items == same and uses[head] == uses[tail] == 1 and counter == made_by(at, "RESHAPE", 1)[0])
            require(all(map(is_all, (start, whole, zeros, rest, one), (0, -1, 0, -1, 1))))
        except (LookupError, ValueError):
            continue
        old, part, new = (file.tensor(subgraph, each).shape for each in (items, item, index))
        if part[:1] == (1,) and new[1:] == part[1:] and old[1:] in (part[1:], ()):  # a list's rank may be unknown
            yield ListWrite((makers[head], makers[tail]), position, (items, item, at))
