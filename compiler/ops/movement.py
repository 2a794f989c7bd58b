"""Operators that copy boxes of stored values. As in TensorFlow Lite, none of them rescales."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import ClassVar

import numpy as np

from microkiln.compiler.ir.graph import Node, Operator
from microkiln.compiler.ir.tensor import Array, Shape, Tensor
from microkiln.compiler.ops.axes import permuted
from microkiln.compiler.ops.checks import require, require_dtype
from microkiln.compiler.ops.quantized import QUANTIZED

MOVABLE = (*QUANTIZED, "uint16", "int32", "uint32", "int64", "uint64", "float32", "bool")


@dataclass(frozen=True)
class Box:
    """Along each axis, the input's `source` indices go to the output's from `target` on."""

    source: tuple[range, ...]
    target: Shape

    @classmethod
    def whole(cls, tensor: Tensor, target: Shape) -> "Box":
        return cls(tuple(map(range, tensor.shape)), target)


@dataclass(frozen=True)
class Move(Operator):
    """The base of every operator that only copies stored values. None of them rescales."""

    dtypes: ClassVar[tuple[str, ...]] = MOVABLE
    moves_values = True
    selects_values = True
    is_exact = True

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        require_moved(inputs, outputs[0])


@dataclass(frozen=True)
class Movement(Move):
    """Copies a box of each input into the output."""

    @abstractmethod
    def boxes(self, inputs: Sequence[Tensor]) -> tuple[Box, ...]:
        """Says for each input which of its values go where."""

    def is_identity(self, node: Node) -> bool:
        (data,) = node.inputs
        return self.boxes(node.inputs) == (Box.whole(data, (0,) * len(data.shape)),)


@dataclass(frozen=True)
class Slice(Movement):
    """Also what STRIDED_SLICE, SPLIT, SPLIT_V and REVERSE_V2 become. A stride may be negative."""

    name = "SLICE"
    arity = 1

    begin: Shape
    size: Shape
    stride: Shape

    @classmethod
    def of(cls, taken: Sequence[range]) -> "Slice":
        steps = tuple(indices.step if len(indices) > 1 else 1 for indices in taken)
        return cls(tuple(indices.start for indices in taken), tuple(map(len, taken)), steps)

    @classmethod
    def along(cls, shape: Shape, axis: int, taken: range) -> "Slice":
        return cls.of([taken if at == axis else range(size) for at, size in enumerate(shape)])

    def boxes(self, inputs: Sequence[Tensor]) -> tuple[Box, ...]:
        axes = zip(self.begin, self.size, self.stride, strict=True)
        return (Box(tuple(range(at, at + size * step, step) for at, size, step in axes), (0,) * len(self.size)),)

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        shape = inputs[0].shape
        require(
            len(self.begin) == len(self.size) == len(self.stride) == len(shape),
            f"its bounds do not have the {len(shape)} dimensions of its input",
        )
        require(all(self.stride), "it has a stride of 0")
        require(min(self.size, default=1) > 0, f"its output {list(self.size)} is empty")
        require(
            all(
                0 <= taken[end] < n
                for taken, n in zip(self.boxes(inputs)[0].source, shape, strict=True)
                for end in (0, -1)
            ),
            f"{list(self.size)} values from {list(self.begin)} leave its input {list(shape)}",
        )
        return (self.size,)

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        return (np.asarray(values[0][np.ix_(*self.boxes(node.inputs)[0].source)]),)

    def in_order(self, order: Shape) -> tuple[Operator, Shape]:
        return Slice(*(permuted(each, order) for each in (self.begin, self.size, self.stride))), order


@dataclass(frozen=True)
class Pad(Movement):
    """Also what PADV2 becomes."""

    name = "PAD"
    arity = 1

    before: Shape
    after: Shape
    value: int | float  # a stored value, not a real one

    def boxes(self, inputs: Sequence[Tensor]) -> tuple[Box, ...]:
        return (Box.whole(inputs[0], self.before),)

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        shape = inputs[0].shape
        require(
            len(self.before) == len(self.after) == len(shape) > 0,
            f"its padding does not fit the {len(shape)} dimensions of its input",
        )
        require(min(self.before + self.after) >= 0, "its padding is negative")
        return (tuple(map(sum, zip(self.before, shape, self.after, strict=True))),)

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        super().check_types(inputs, outputs)
        if (dtype := inputs[0].type.dtype) != "float32":
            low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            require(isinstance(self.value, int) and low <= self.value <= high, f"it pads {dtype} with {self.value}")

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        return (np.pad(values[0], list(zip(self.before, self.after, strict=True)), constant_values=self.value),)

    def in_order(self, order: Shape) -> tuple[Operator, Shape]:
        return replace(self, before=permuted(self.before, order), after=permuted(self.after, order)), order


@dataclass(frozen=True)
class Concatenation(Movement):
    name = "CONCATENATION"
    arity = None

    axis: int

    def boxes(self, inputs: Sequence[Tensor]) -> tuple[Box, ...]:
        starts = accumulate((tensor.shape[self.axis] for tensor in inputs), initial=0)
        origin = (0,) * len(inputs[0].shape)
        return tuple(Box.whole(t, with_size(origin, self.axis, at)) for t, at in zip(inputs, starts, strict=False))

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        shapes = [tensor.shape for tensor in inputs]
        require(
            all(0 <= self.axis < len(shape) for shape in shapes)
            and len({with_size(shape, self.axis, 0) for shape in shapes}) == 1,
            f"{[list(shape) for shape in shapes]} cannot be joined along axis {self.axis}",
        )
        return (with_size(shapes[0], self.axis, sum(shape[self.axis] for shape in shapes)),)

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        super().check_types(inputs, outputs)
        require(
            outputs[0].type.dtype not in QUANTIZED
            or all(tensor.type.quantization == outputs[0].type.quantization for tensor in inputs),
            "its inputs and output differ in scale or zero point",
        )

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        return (np.concatenate(values, self.axis),)

    def in_order(self, order: Shape) -> tuple[Operator, Shape]:
        return Concatenation(order.index(self.axis)), order


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def require_moved(inputs: Sequence[Tensor], output: Tensor) -> None:
    for tensor in inputs:
        require_dtype(tensor, "input", MOVABLE)
        require(tensor.type.dtype == output.type.dtype, f"it changes {tensor.type.dtype} to {output.type.dtype}")
