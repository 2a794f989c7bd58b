"""LOOKUP, which TensorFlow Lite does not have."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from microkiln.compiler.ir.graph import InvalidNode, Node
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.ops.checks import require
from microkiln.compiler.ops.pointwise import Pointwise


@dataclass(frozen=True)
class Lookup(Pointwise):
    """Any function of an int8 value. It stands for the float operators between two quantisations in an ONNX model."""

    name = "LOOKUP"
    dtypes = ("int8",)

    results: tuple[int, ...]  # one for each input from -128 to 127

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        super().check_types(inputs, outputs)
        require(len(self.results) == 256 and set(self.results) <= set(range(-128, 128)), "its table is not 256 bytes")

    def real(self, x: Array) -> Array:
        raise InvalidNode("it takes only int8")

    def apply(self, node: Node, centred: Array) -> Array:
        return np.asarray(np.take(self.results, centred + node.inputs[0].zero_point + 128))
