"""Writes nodes, and computes at once those whose inputs are all constant.

A float constant that was dequantised keeps its scales as its `quantization`, so that `compiler/quantization/` can
recover its integers.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from microkiln.compiler.ir import limits
from microkiln.compiler.ir.graph import Node, Operator, Span
from microkiln.compiler.ir.tensor import Array, Quantization, Tensor, TensorType
from microkiln.compiler.ir.verifier import verify_node
from microkiln.compiler.ops.checks import require
from microkiln.compiler.ops.movement import Concatenation, Slice
from microkiln.compiler.ops.pointwise import Dequantize
from microkiln.compiler.ops.quantized import is_quantized
from microkiln.compiler.ops.rearrange import Transpose
from microkiln.compiler.ops.reshape import Reshape

MAX_VALUES = 2**26
MAX_CONSTANT_VALUES = 2**24  # lower, since folding a constant makes several 64-bit copies of it


@dataclass
class Builder:
    """Appends verified nodes to `nodes`. Each gets the current `span`, and its outputs the current `name`."""

    name: str = ""
    span: Span = frozenset()
    nodes: list[Node] = field(default_factory=list)
    allowance: limits.Allowance = field(default_factory=limits.Allowance)

    def apply(
        self, op: Operator, *operands: Tensor | float, dtype: str = "", quantization: Quantization | None = None
    ) -> Tensor:
        """A number takes the last tensor's type. By default the result takes the first tensor's type and scale."""
        tensors = [each for each in operands if isinstance(each, Tensor)]
        inputs = tuple(
            each if isinstance(each, Tensor) else self.constant(each, tensors[-1].type.dtype) for each in operands
        )
        if not (dtype or quantization) and is_quantized(tensors[0]):
            quantization = tensors[0].type.quantization
        (shape,) = op.output_shapes(inputs)
        is_known = all(tensor.is_constant for tensor in inputs)
        require_size(shape, MAX_CONSTANT_VALUES if is_known else MAX_VALUES)
        output = Tensor(self.name, TensorType(dtype or tensors[0].type.dtype, shape, quantization))
        node = Node(op, inputs, (output,), self.span)
        verify_node(node)
        if is_known:
            self.allowance.fold(node)
            return folded(node)
        self.allowance.keep(node)
        self.nodes.append(node)
        return output

    def apply_several(self, op: Operator, inputs: Sequence[Tensor], dtypes: Sequence[str]) -> Sequence[Tensor]:
        """Like `apply`, for an operator with several results. It is never folded."""
        types = map(TensorType, dtypes, op.output_shapes(inputs))
        self.nodes.append(Node(op, tuple(inputs), tuple(Tensor(self.name, each) for each in types), self.span))
        for tensor in self.nodes[-1].outputs:
            require_size(tensor.shape)
        self.allowance.keep(self.nodes[-1])
        verify_node(self.nodes[-1])
        return self.nodes[-1].outputs

    def constant(self, values: Any, dtype: str = "float32", quantization: Quantization | None = None) -> Tensor:
        self.allowance.spend(limits.CONSTANT_BYTES, (array := np.asarray(values, dtype)).nbytes)
        return Tensor.constant(self.name, array, quantization)

    def filled(self, shape: Sequence[int], value: float = 0, dtype: str = "float32") -> Tensor:
        require_size(shape, MAX_CONSTANT_VALUES)
        return self.constant(np.full(shape, value, dtype), dtype)

    def reshape(self, data: Tensor, shape: Sequence[int]) -> Tensor:
        return data if data.shape == tuple(shape) else self.apply(Reshape(tuple(shape)), data)

    def transpose(self, data: Tensor, order: Sequence[int]) -> Tensor:
        return (
            data
            if list(order) == sorted(order) == list(range(len(data.shape)))
            else self.apply(Transpose(tuple(order)), data)
        )

    def move_axis(self, data: Tensor, source: int, target: int) -> Tensor:
        order = list(range(len(data.shape)))
        order.insert(target % len(order), order.pop(source))
        return self.transpose(data, order)

    def take(self, data: Tensor, axis: int, taken: range) -> Tensor:
        return self.slice(data, [taken if at == axis else range(size) for at, size in enumerate(data.shape)])

    def slice(self, data: Tensor, taken: Sequence[range]) -> Tensor:
        if not all(taken):
            return self.filled(list(map(len, taken)), 0, data.type.dtype)
        return data if list(taken) == list(map(range, data.shape)) else self.apply(Slice.of(taken), data)

    def join(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        parts = [part for part in parts if part.type.size] or parts[:1]
        return parts[0] if len(parts) == 1 else self.apply(Concatenation(axis), *parts)


def require_size(shape: Sequence[int], most: int = MAX_VALUES) -> None:
    """An empty tensor is measured by its other axes."""
    limits.RANK.require(len(shape))
    what = f"it makes a tensor of the shape {list(shape)}"
    require(min(shape, default=0) >= 0, what)
    require(math.prod(filter(None, shape)) <= most, f"{what}, above the limit of {most:,} values")


def scales_of(constant: Tensor) -> Array:
    """The scale of each of its values."""
    given = constant.quantization
    shape = [-1 if axis == given.axis else 1 for axis in range(len(constant.shape))]
    return np.broadcast_to(np.array(given.scales, np.float32).reshape(shape), constant.shape)


def as_quantization(scales: Array) -> Quantization | None:
    """The inverse of `scales_of`, where there is one. A scale of 0 is that of padding, and fits any."""
    for axis in (None, *range(scales.ndim)):
        shared = scales.max(tuple(other for other in range(scales.ndim) if other != axis), keepdims=True, initial=0)
        if ((scales == shared) | (scales == 0)).all():
            return Quantization(tuple(shared.ravel().tolist()), (0,) * shared.size, axis)
    return None


def without_scales(tensor: Tensor) -> Tensor:
    """A dequantised constant as a plain float one. Any other tensor stays as it is."""
    is_marked = tensor.is_constant and tensor.type.dtype == "float32" and tensor.type.quantization
    return Tensor.constant(tensor.name, tensor.values) if is_marked else tensor


def folded(node: Node) -> Tensor:
    """The result of a node whose inputs are all constant."""
    (values,), output = node.op.evaluate(node, [tensor.values for tensor in node.inputs]), node.output
    quantization = output.type.quantization
    if isinstance(node.op, Dequantize) and is_quantized(node.inputs[0]):
        quantization = as_quantization(scales_of(node.inputs[0]))
    elif output.type.dtype == "float32" and node.op.moves_values and node.inputs[0].type.quantization:
        scales = [scales_of(each) if each.type.quantization else each.values for each in node.inputs]
        quantization = as_quantization(node.op.evaluate(node, scales)[0])
    return Tensor.constant(output.name, np.asarray(values), quantization)
