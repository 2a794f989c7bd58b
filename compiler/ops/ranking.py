"""TOPK_V2, with which detectors that need no suppression end."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from microkiln.compiler.ir.graph import Node, Operator
from microkiln.compiler.ir.tensor import Array, Shape, Tensor
from microkiln.compiler.ops.checks import require, require_dtype
from microkiln.compiler.ops.movement import require_moved
from microkiln.compiler.ops.quantized import NUMBERS


@dataclass(frozen=True)
class TopkV2(Operator):
    """The largest values along the last axis, in order, and their indices. Ties keep their order; NaN is least."""

    name = "TOPK_V2"
    arity = 1
    dtypes = NUMBERS
    is_exact = True

    count: int

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        shape = inputs[0].shape
        require(shape and 0 < self.count <= shape[-1], f"it takes {self.count} values of each row of {list(shape)}")
        return ((*shape[:-1], self.count),) * 2

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        require_dtype(inputs[0], "input", self.dtypes)
        require_moved(inputs, outputs[0])
        require_dtype(outputs[1], "second output", ("int16", "int32", "int64"))
        require(inputs[0].shape[-1] - 1 <= np.iinfo(outputs[1].type.dtype).max, "its indices do not fit their type")

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        (data,) = values
        order = np.argsort(-data if data.dtype.kind == "f" else ~data, kind="stable")[..., : self.count]
        return np.take_along_axis(data, order, -1), order.astype(node.outputs[1].type.dtype)

    def work(self, node: Node) -> int:
        return node.inputs[0].type.size * self.count
