"""Bounds on what a small file may make its reader do. A part that is used twice counts twice."""

import math
from collections import Counter
from typing import NamedTuple

from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import MAX_TENSOR_BYTES, Tensor
from microkiln.compiler.ir.verifier import InvalidGraph

NUMPY_TYPES = {"bool", "float16", "float32", "float64"} | {f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)}


class Limit(NamedTuple):
    most: int
    complaint: str  # with a place for the number

    def require(self, amount: int) -> None:
        if amount > self.most:
            raise InvalidGraph(self.complaint.format(f"{self.most:,}"))


FILE_BYTES = Limit(2**28, "the file is larger than the limit of 256 MiB")
DEPTH = Limit(16, "its subgraphs or functions nest deeper than the limit of {}")
RANK = Limit(16, "a tensor has more dimensions than the limit of {}")
PORTS = Limit(4096, "it has more inputs and outputs than the limit of {}")

# These are on totals.
FIELDS = Limit(2_000_000, "it has more fields than the limit of {}")
OPERATORS = Limit(20_000, "it has more operators than the limit of {}, with loops unrolled and functions inlined")
OPERANDS = Limit(200_000, "its operators have more inputs and outputs than the limit of {} in all")
CONSTANT_BYTES = Limit(2**29, "its constants and variables, unpacked, are above the limit of 512 MiB")
WORK = Limit(2**30, "its constants take more steps to compute than the limit of {}")


class Allowance:
    """The totals of one file."""

    def __init__(self) -> None:
        self._spent: Counter[Limit] = Counter()

    def spend(self, limit: Limit, amount: int) -> None:
        self._spent[limit] += amount
        limit.require(self._spent[limit])

    def keep(self, node: Node) -> None:
        """For a node that is to be compiled, and so to have its constants packed."""
        self.spend(OPERANDS, len(node.inputs) + len(node.outputs))
        self.spend(CONSTANT_BYTES, sum(tensor.type.nbytes for tensor in node.inputs if tensor.is_constant))

    def fold(self, node: Node) -> None:
        """For a node that is about to be computed."""
        self.spend(OPERANDS, 1)
        self.spend(CONSTANT_BYTES, sum(tensor.type.nbytes for tensor in node.outputs))
        self.spend(WORK, node.op.work(node))


def require_bounded(tensor: Tensor) -> None:
    """An empty one is measured by its other axes, which tables and loops may still run along."""
    RANK.require(len(tensor.shape))
    type_ = tensor.type
    size = math.prod(filter(None, type_.shape)) * (type_.element_bytes if type_.dtype in NUMPY_TYPES else 1)
    if size > MAX_TENSOR_BYTES:
        raise InvalidGraph(f"tensor {tensor.name!r} is {type_}, above the limit of 1 GiB")
