"""Kernels that take and give whole tensors, each as a single row."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from microkiln.compiler.interface.kernel import Function, Kernel, RowWalk
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.templates import Template


@dataclass(frozen=True)
class TypedPointers:
    """What a template that extends whole.c.j2 gets a typed pointer to, by the pointer's name."""

    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]
    constants: Mapping[str, Array] = field(default_factory=dict)
    scratch_bytes: int = 0

    @classmethod
    def named(
        cls, node: Node, names: str, constants: Mapping[str, Array] | None = None, scratch_bytes: int = 0
    ) -> "TypedPointers":
        """As "a b -> c", the `names` are for the node's first inputs and all its outputs."""
        inputs, outputs = (side.split() for side in names.split("->"))
        read, written = zip(inputs, node.inputs, strict=False), zip(outputs, node.outputs, strict=True)
        return cls(dict(read), dict(written), constants or {}, scratch_bytes)


@dataclass(frozen=True)
class Whole(Template):
    operands: TypedPointers

    def kernel(self, stem: str, region: Region, stack_bytes: int = 0) -> Kernel:
        operands = self.operands
        walks = tuple(RowWalk.whole(tensor, region.inputs.index(tensor)) for tensor in operands.inputs.values())
        return Kernel(Function.of(stem, self), walks, 1, operands.constants, operands.scratch_bytes, stack_bytes)
