"""A compiled model: its layers, their kernels and their addresses."""

from collections.abc import Iterator
from dataclasses import dataclass

from microkiln.boards import Board
from microkiln.compiler.backends.base import Backend
from microkiln.compiler.ir.graph import Graph
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.layer import Layer
from microkiln.compiler.lowering import is_on_npu, stack_bytes
from microkiln.compiler.memory.plan import MemoryPlan, Strips


@dataclass(frozen=True)
class Program:
    name: str
    board: Board
    backends: tuple[Backend, ...]  # those that have a layer
    cpu_backend: str
    model_hash: str
    graph: Graph
    layers: tuple[Layer, ...]
    plan: MemoryPlan
    least_ram: int  # the smallest limit that the goal could have had

    @property
    def steps(self) -> tuple[Layer, ...]:
        """The layers that have code."""
        return tuple(layer for layer in self.layers if layer.kernel)

    @property
    def stack_bytes(self) -> int:
        return stack_bytes(self.layers)

    @property
    def uses_npu(self) -> bool:
        return any(is_on_npu(layer) for layer in self.layers)

    @property
    def entry(self) -> str:
        """The function that runs it. Plain `run` exists only where the arena is the only pool."""
        return f"{self.name}_run_with" if self.plan.fast_bytes else f"{self.name}_run"

    @property
    def trace(self) -> list[tuple[Tensor, int]]:
        """Each call of the trace hook in a run: the tensor, and how many more of its bytes it is given."""
        calls, plan = list[tuple[Tensor, int]](), self.plan
        for step in plan.order(len(self.layers)):
            if isinstance(step, Strips):
                calls += self._rows_traced(step)
            for index in step.layers if isinstance(step, Strips) else [step]:
                whole = (each for each in self.layers[index].outputs if plan.place(each) and each not in plan.rings)
                calls += [(tensor, tensor.type.nbytes) for tensor in whole]
        return calls

    def _rows_traced(self, strips: Strips) -> Iterator[tuple[Tensor, int]]:
        for index, rows in strips.calls():
            if (layer := self.layers[index]).kernel and layer.output in self.plan.rings:
                yield from [(layer.output, layer.output.type.nbytes // layer.kernel.rows)] * len(rows)

    def symbol(self, layer: Layer) -> str:
        return f"{self.name}_layer_{layer.index}"
