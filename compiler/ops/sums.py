"""ADD_N and CUMSUM. In int8 each is TensorFlow Lite Micro's, which nothing else runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from microkiln.compiler.ir.graph import Node, Operator
from microkiln.compiler.ir.tensor import Array, Shape, Tensor
from microkiln.compiler.ops.binary import Elementwise, centred
from microkiln.compiler.ops.checks import require, require_alike
from microkiln.compiler.ops.quantized import PLAIN, OutputStage, is_quantized

TERM_BITS = 19  # fraction bits of a quantised term


@dataclass(frozen=True)
class AddN(Elementwise):
    name = "ADD_N"
    arity = None
    dtypes = ("int8", *PLAIN)
    is_sum = True

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        require(inputs, "it has no input")
        require_alike({f"input {n}": tensor for n, tensor in enumerate(inputs)} | {"output": outputs[0]}, self.dtypes)
        if is_quantized(outputs[0]):
            require(len({tensor.quantization for tensor in inputs}) == 1, "its inputs differ in scale or zero point")
            _require_scales(inputs[0], outputs[0])

    def combine(self, node: Node, values: Sequence[Array]) -> Array:
        if not is_quantized(node.output):
            return reduce(np.add, values)
        return sum_stage(node).apply(reduce(np.add, centred(node, values)) + first_term(node) << TERM_BITS)


@dataclass(frozen=True)
class Cumsum(Operator):
    name = "CUMSUM"
    arity = 1
    dtypes = ("int8", *PLAIN)
    is_sum = True

    axis: int
    exclusive: bool = False  # each sum stops before its own place
    reverse: bool = False

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        require(0 <= self.axis < len(inputs[0].shape), f"its axis {self.axis} is outside {list(inputs[0].shape)}")
        return (inputs[0].shape,)

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        require_alike({"input": inputs[0], "output": outputs[0]}, self.dtypes)
        if is_quantized(outputs[0]):
            _require_scales(inputs[0], outputs[0])

    @np.errstate(all="ignore")
    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        (terms,), order = centred(node, values) if is_quantized(node.output) else values, -1 if self.reverse else 1
        terms = np.moveaxis(terms, self.axis, 0)[::order]
        if self.exclusive:
            terms = np.concatenate([np.zeros_like(terms[:1]), terms[:-1]])
        sums = np.moveaxis(terms.cumsum(0, terms.dtype)[::order], 0, self.axis)
        return (sum_stage(node).apply(sums + first_term(node) << TERM_BITS) if is_quantized(node.output) else sums,)

    def term_count(self, node: Node) -> int:
        return node.output.shape[self.axis]


def first_term(node: Node) -> int:
    """TensorFlow Lite Micro starts from the stored value 0, whatever that stands for."""
    return -node.inputs[0].zero_point


def sum_stage(node: Node) -> OutputStage:
    return OutputStage.of([node.inputs[0].scale / (node.output.scale * 2**TERM_BITS)], node.output)


def _require_scales(data: Tensor, output: Tensor) -> None:
    require(
        data.scale < output.scale * 2**TERM_BITS, f"its output scale is over 2^{TERM_BITS} times finer than its input's"
    )
