"""One step of the compiled model."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from microkiln.compiler.interface.kernel import Kernel, Layout, Schedule
from microkiln.compiler.interface.region import VIEW, Region
from microkiln.compiler.ir.graph import describe_span
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.ops import Copy

Pieces = tuple[tuple[Tensor, int], ...]
_USUAL_TENSORS = 4  # the usual stack frames have room for this many operands, and as many outputs
_TENSOR_BYTES = 64  # the stack for each further one: its rows, their copy as an argument, and a pointer into them


@dataclass(frozen=True, eq=False)
class Layer:
    index: int
    region: Region
    kernel: Kernel | None  # None for a view
    schedule: Schedule | None = None  # the schedule of its kernel that is being tried, until it is linked
    pieces: Pieces = ()  # a view's inputs, each with its offset from the start of the output
    inner: tuple["Layer", ...] = ()  # for IF and WHILE, the layers of its subgraphs, which its kernel calls

    @property
    def name(self) -> str:
        """Its source operators' names, or its own operators' where it has no source."""
        names = [source.name for source in sorted(self.region.span)] or [node.op.name for node in self.region.nodes]
        return "+".join(dict.fromkeys(names))

    @property
    def source_ops(self) -> list[int]:
        return sorted({source.index for source in self.region.span})

    @property
    def target(self) -> str:
        return self.region.backend or VIEW

    def nested_steps(self) -> Iterator["Layer"]:
        """The layers with code inside it, at any depth."""
        for layer in self.inner:
            if layer.kernel:
                yield layer
                yield from layer.nested_steps()

    @property
    def macs(self) -> int:
        return sum(node.op.macs(node) for node in self.region.nodes)

    @property
    def work(self) -> int:
        return sum(node.op.work(node) for node in self.region.nodes)

    @cached_property
    def operands(self) -> tuple[Tensor, ...]:
        """The tensors that it reads when it runs."""
        if self.kernel is None:
            return tuple(tensor for tensor, _ in self.pieces)
        return tuple(self.region.inputs[walk.input] for walk in self.kernel.inputs)

    @property
    def output(self) -> Tensor:
        return self.region.output

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return self.region.outputs

    @property
    def layout(self) -> Layout | None:
        return self.kernel.layout if self.kernel else None

    @property
    def walks_rows(self) -> bool:
        """Whether its kernel is given its addresses and a range of rows, and does not have them built in."""
        return bool(self.kernel and not (self.kernel.layout or self.kernel.schedules))

    @property
    def is_transfer(self) -> bool:
        """Whether it only copies a value to or from an external buffer."""
        return isinstance(self.region.root.op, Copy) and not self.region.span

    @property
    def can_fail(self) -> bool:
        return bool(self.kernel and (self.kernel.returns_status or self.kernel.layout))

    @property
    def pins(self) -> list[tuple[Tensor, int]]:
        """The tensors that must lie at given offsets."""
        if not self.layout:
            return []
        return list(zip((*self.operands, *self.outputs), (*self.layout.inputs, *self.layout.outputs), strict=True))

    @property
    def scratch_bytes(self) -> int:
        return self.kernel.scratch_bytes if self.kernel else 0

    @property
    def stack_bytes(self) -> int:
        """The stack that it needs beyond the frames that every model is allowed."""
        further = sum(len(side[_USUAL_TENSORS:]) for side in (self.operands, self.outputs)) if self.walks_rows else 0
        return (self.kernel.stack_bytes if self.kernel else 0) + further * _TENSOR_BYTES

    @property
    def title(self) -> str:
        return f"Layer {self.index}, from {describe_span(self.region.span)}"

    def __str__(self) -> str:
        return f"layer {self.index}, {describe_span(self.region.span)}"
