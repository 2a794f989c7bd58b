"""TRANSPOSE_CONV."""

from collections.abc import Sequence
from dataclasses import dataclass

from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Array, Shape, Tensor
from microkiln.compiler.ops.checks import require
from microkiln.compiler.ops.convolution import Weighted
from microkiln.compiler.ops.window import MAX_STEP, Padding, Pair, Window


@dataclass(frozen=True)
class TransposeConv2D(Weighted):
    """An ordinary convolution of stride 1, with mirrored weights, over the input's pixels spread `stride` apart.

    `window` and `padding` are that convolution's. Weights are [output channel, row, column, input channel].
    """

    name = "TRANSPOSE_CONV"
    weight_rank = 4
    channel_axis = 0

    stride: Pair = (1, 1)
    padding: Padding = (0, 0, 0, 0)

    @property
    def spread(self) -> Pair:
        return self.stride

    def window(self, inputs: Sequence[Tensor]) -> Window:
        self.channels(inputs[1])
        shape, (_, rows, columns, _) = inputs[0].shape, inputs[1].shape
        require(len(shape) == 4, f"its input {list(shape)} does not have 4 dimensions")
        require(
            all(1 <= n <= MAX_STEP for n in self.stride), f"its stride {list(self.stride)} is outside 1 to {MAX_STEP}"
        )
        height, width = ((size - 1) * step + 1 for size, step in zip(shape[1:3], self.stride, strict=True))
        return Window.over((shape[0], height, width, shape[3]), (rows, columns), (1, 1), (1, 1), self.padding)

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        window, shape = self.window(inputs), inputs[1].shape
        require(shape[3] == window.depth, f"its weights {list(shape)} do not fit an input of {window.depth} channels")
        return (window.output_shape(shape[0]),)

    def arranged(self, weights: Array) -> Array:
        return weights[:, ::-1, ::-1]

    def macs(self, node: Node) -> int:
        data, weights, _ = node.inputs
        return data.type.size // data.shape[3] * weights.type.size

    def work(self, node: Node) -> int:
        return super().work(node) + super().macs(node)
