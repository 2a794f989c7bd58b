"""From an optimised graph to layers with their kernels and a checked memory plan."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from microkiln.boards import Board
from microkiln.compiler.backends.base import Backend
from microkiln.compiler.backends.ethos_u import EthosUBackend
from microkiln.compiler.interface.cost import Goal
from microkiln.compiler.interface.kernel import Kernel
from microkiln.compiler.interface.layer import Layer
from microkiln.compiler.interface.region import VIEW, Region
from microkiln.compiler.ir.graph import Graph
from microkiln.compiler.lowering.cache import KernelCache
from microkiln.compiler.lowering.control import lower_control
from microkiln.compiler.lowering.partition import partition, transform_region
from microkiln.compiler.memory.checker import check_plan
from microkiln.compiler.memory.donation import Donation
from microkiln.compiler.memory.external import ExternalBuffer, with_transfers
from microkiln.compiler.memory.plan import MemoryPlan
from microkiln.compiler.memory.search import choose_plan
from microkiln.compiler.memory.views import without_copies
from microkiln.compiler.ops.control import Control
from microkiln.compiler.passes import optimize
from microkiln.compiler.passes.base import Sequential
from microkiln.compiler.passes.context import PassContext

# Covers the frames from `run` down to the deepest kernel function, even at -O0.
_FRAME_BYTES = 512
_DRIVER_BYTES = 16  # of static data in the NPU's driver


class Lowered(NamedTuple):
    layers: tuple[Layer, ...]
    plan: MemoryPlan
    least_ram: int  # the smallest limit that it could have met


@dataclass(frozen=True)
class Lowering:
    board: Board
    backends: tuple[Backend, ...]
    cache: KernelCache
    goal: Goal

    def lower(
        self, graph: Graph, externals: Sequence[ExternalBuffer], state_bytes: int = 0, *, is_nested: bool = False
    ) -> Lowered:
        graph, external = with_transfers(graph, externals)
        layers = self._layers(graph)
        is_pinned = any(layer.layout for layer in layers)  # Vela's own plan leaves no freedom
        shares = self.goal.shares_memory and PassContext.current().opt_level > 0 and not is_pinned
        if shares:
            layers, external = without_copies(
                graph, layers, external, [each.name for each in self.backends if each.is_cpu]
            )
        overhead = stack_bytes(layers) + driver_bytes(layers)
        goal = replace(self.goal, shares_memory=shares and not is_nested)
        chosen, least_ram = choose_plan(graph, layers, external, self.board, goal, overhead, state_bytes)
        plan = replace(chosen.plan, state_bytes=state_bytes)
        linked = tuple(self._linked(layer, plan) for layer in chosen.layers)
        check_plan(plan, graph, linked)
        return Lowered(linked, plan, least_ram)

    def _layers(self, graph: Graph) -> list[Layer]:
        by_name, layers = {backend.name: backend for backend in self.backends}, list[Layer]()
        regions = partition(graph, self.backends)
        donation = Donation(graph, regions)
        for index, region in enumerate(regions):
            if not (backend := by_name.get(region.backend or VIEW)):
                layers.append(Layer(index, region, None, None, ((region.inputs[0], 0),)))
                continue
            if (passes := after_partition(backend)).passes and PassContext.current().enables(passes.info):
                region = transform_region(region, passes)
            if backend.merges:
                region = replace(region, spent=donation.donated_to(index))
            else:
                region = replace(region, optimize=self.goal.kernel_goal)
            layers.append(Layer(index, region, self._kernel(region, backend)))
            donation.note(layers[-1])
        return layers

    def _kernel(self, region: Region, backend: Backend) -> Kernel:
        if not (isinstance(region.root.op, Control) and backend.is_cpu):
            return self.cache.lower_region(region, backend, self.board)
        inner = replace(
            self,
            backends=tuple(each for each in self.backends if each.is_cpu),
            goal=Goal(self.goal.kernel_goal),
        )
        return lower_control(region, optimize, lambda graph, external: inner.lower(graph, external, is_nested=True)[:2])

    def _linked(self, layer: Layer, plan: MemoryPlan) -> Layer:
        if not layer.schedule:
            return layer
        kernel = layer.schedule.link(plan.scratch_offsets[layer], tuple(plan.offsets[each] for each in layer.operands))
        for transform in next(each for each in self.backends if each.name == layer.target).kernel_passes():
            kernel = transform(kernel)
        return Layer(layer.index, layer.region, kernel)


def is_on_npu(layer: Layer) -> bool:
    return layer.target == EthosUBackend.name


def stack_bytes(layers: Sequence[Layer]) -> int:
    return _FRAME_BYTES + max((layer.stack_bytes for layer in layers), default=0)


def driver_bytes(layers: Sequence[Layer]) -> int:
    return _DRIVER_BYTES * any(is_on_npu(layer) for layer in layers)


def after_partition(backend: Backend) -> Sequential:
    return Sequential(backend.passes_after_partition(), name=f"{backend.name}.after_partition")
