"""Lowers IF and WHILE. Each of their graphs is planned like a model, in the layer's scratch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from microkiln.compiler.interface.kernel import Function, Kernel, RowWalk
from microkiln.compiler.interface.layer import Layer
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ir.graph import Graph
from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.lowering.calls import Calls, LayerCall
from microkiln.compiler.memory.external import ExternalBuffer
from microkiln.compiler.memory.plan import MemoryPlan, Place
from microkiln.compiler.ops.control import MAX_STEPS, Control, While
from microkiln.templates import Template

Planner = Callable[[Graph, Sequence[ExternalBuffer]], tuple[Sequence[Layer], MemoryPlan]]
_FRAME_BYTES = 192  # of the two functions that each level adds, with 16 more for each operand


@dataclass(frozen=True)
class _Part:
    """One graph: its layers' functions, and where its result lies if it is a condition."""

    steps: tuple[tuple[Function, LayerCall], ...]
    result: Place | None


@dataclass(frozen=True)
class _Control(Template):
    path = "kernels/control.c.j2"
    is_loop: bool
    inputs: int
    sizes: tuple[int, ...]  # of its outputs
    parts: tuple[_Part, ...]
    has_constants: bool
    has_scratch: bool
    max_steps: int = MAX_STEPS


def lower_control(region: Region, optimize: Callable[[Graph], Graph], plan: Planner) -> Kernel:
    """Operands are used where they lie, and a loop carries its values in its outputs."""
    node, op = region.root, region.root.op
    assert isinstance(op, Control)
    given = [Place(f"given{index}", is_const=True) for index in range(len(node.inputs))]
    results = [Place(f"result{index}") for index in range(len(node.outputs))]
    external = [*given[: -len(results)], *results] if isinstance(op, While) else given[1:]
    constants, parts, scratch = bytearray(), [], 0
    inner: list[Layer] = []

    def store(_role: str, values: Array, align: int) -> Place:
        constants.extend(bytes(-len(constants) % max(align, 8)) + values.tobytes())
        return Place("constants", len(constants) - values.nbytes, is_const=True)

    for source in op.graphs:
        graph, is_condition = optimize(source), isinstance(op, While) and source is op.condition
        before = {place: port.tensor for place, port in zip(external, graph.inputs, strict=True)}
        after = {} if is_condition else {place: port.tensor for place, port in zip(results, graph.outputs, strict=True)}
        externals = [ExternalBuffer(place, before.get(place), after.get(place)) for place in before | after]
        layers, memory = plan(replace(graph, inputs=(), outputs=graph.outputs * is_condition), externals)
        calls = Calls(layers, memory, store, is_global=False)
        steps = [calls.call(layer, layer.kernel, layer.kernel.entry) for layer in layers if layer.kernel]
        result = calls.place(graph.outputs[0].tensor) if is_condition else None
        parts.append(_Part(tuple((Function.of("step", call), call) for call in steps), result))
        inner += layers
        scratch = max(scratch, memory.arena_bytes)

    kernels = [layer.kernel for layer in inner if layer.kernel]
    sizes = tuple(tensor.type.nbytes for tensor in node.outputs)
    template = _Control(isinstance(op, While), len(given), sizes, tuple(parts), bool(constants), bool(scratch))
    return Kernel(
        Function.of(op.name.lower(), template),
        tuple(RowWalk.whole(tensor, region.inputs.index(tensor)) for tensor in node.inputs),
        1,
        {"constants": np.frombuffer(bytes(constants), np.uint8)} if constants else {},
        scratch,
        _FRAME_BYTES + 16 * (len(given) + len(results)) + max((layer.stack_bytes for layer in inner), default=0),
        max([8, *(each.constant_align for each in kernels)]),
        returns_status=True,
        headers={name: text for each in kernels for name, text in each.headers.items()},
    )
