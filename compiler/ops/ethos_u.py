"""ETHOS_U: a part of a model that Vela has already compiled to a command stream."""

from collections.abc import Sequence
from dataclasses import dataclass

from microkiln.boards.ethos_u.stream import Payload, parse_payload
from microkiln.compiler.ir.graph import InvalidNode, Node, Operator
from microkiln.compiler.ir.tensor import Array, Shape, Tensor
from microkiln.compiler.ops.checks import require
from microkiln.errors import MicrokilnError


@dataclass(frozen=True)
class EthosU(Operator):
    """Its inputs are the payload, the stream's constants, and then the data.

    The stream has its addresses built in: the data and the outputs lie at fixed offsets in its scratch.
    """

    name = "ETHOS_U"
    arity = None
    has_reference = False

    shapes: tuple[Shape, ...]
    input_offsets: tuple[int, ...]
    output_offsets: tuple[int, ...]
    scratch_bytes: int
    fast_bytes: int = 0  # the size of a second scratch, in a memory of its own
    spared: tuple[tuple[int, int], ...] = ()  # the offset and size of each part of the scratch that it never writes

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        return self.shapes

    def check_types(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        require(
            (len(inputs) - 2, len(outputs)) == (len(self.input_offsets), len(self.output_offsets)),
            "it needs an offset for each of its data inputs and outputs",
        )
        require(inputs[1].is_constant, "its weights are not constant")
        payload_of(inputs[0])
        for tensor, offset in zip((*inputs[2:], *outputs), (*self.input_offsets, *self.output_offsets), strict=True):
            require(not tensor.is_constant, f"its operand {tensor.name!r} is a constant")
            require(tensor.type.dtype in _TYPES, f"its operand {tensor.name!r} is {tensor.type.dtype}")
            require(
                0 <= offset <= self.scratch_bytes - tensor.type.nbytes and offset % 4 == 0,
                f"{tensor.name!r} is at offset {offset}, misaligned or outside a scratch of {self.scratch_bytes}",
            )

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        raise InvalidNode("a command stream has no numpy reference")


_TYPES = ("bool", "int8", "uint8", "int16", "int32", "int64")


def payload_of(tensor: Tensor) -> Payload:
    require(tensor.is_constant, "its payload is not constant")
    try:
        return parse_payload(tensor.values.tobytes())
    except MicrokilnError as error:
        raise InvalidNode(error.message) from None
