"""The sizes in a product of two tensors: BATCH_MATMUL, or a dense layer whose weights are computed."""

import math
from dataclasses import dataclass

from microkiln.compiler.backends.shared.checks import broadcasting
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ops.matmul import BatchMatmul


@dataclass(frozen=True)
class Matrices:
    """`batches` products of `rows` x `depth` by `depth` x `columns`."""

    batches: int
    rows: int
    depth: int
    columns: int
    by_column: bool  # whether each column of the second operand is contiguous

    @classmethod
    def of(cls, node: Node) -> "Matrices":
        second, columns = node.inputs[1], node.output.shape[-1]
        batches, by_column = math.prod(second.shape[:-2]), getattr(node.op, "transpose_second", True)
        rows, depth = (tensor.type.size // (batches * columns) for tensor in (node.output, second))
        return cls(batches, rows, depth, columns, by_column)


def check_layout(node: Node) -> bool | str:
    """Accepts a first operand whose rows lie one after another, in step with the second's batches."""
    if not isinstance(node.op, BatchMatmul):
        return node.inputs[2].is_constant or "its bias is not constant"
    first, second = node.inputs
    if node.op.transpose_first:
        return "its first matrix is transposed"
    batches = math.prod(second.shape[:-2])
    is_matched = batches == math.prod(first.shape[:-2]) == math.prod(node.output.shape[:-2])
    return batches == 1 or is_matched or broadcasting(node)
