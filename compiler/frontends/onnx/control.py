"""Inlines an If or a Loop whose condition is constant, as exporters write them for shapes and for time steps."""

from collections.abc import Callable, Mapping, Sequence

from microkiln.compiler.frontends.onnx.node import OnnxNode
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.ops.checks import require

Bodies = Mapping[str, Callable[[Sequence[Tensor]], list[Tensor]]]  # calling the one of an attribute writes its nodes


def _holds(condition: Tensor) -> bool:
    require(condition.is_constant, "its condition depends on the model's input")
    return bool(condition.values.item())


def _if(call: OnnxNode, bodies: Bodies) -> list[Tensor]:
    call.read_attributes |= {"then_branch", "else_branch"}
    return bodies["then_branch" if _holds(call.input(0)) else "else_branch"]([])


def _loop(call: OnnxNode, bodies: Bodies) -> list[Tensor]:
    call.read_attributes.add("body")
    (most,), always = call.integers("trip count", 0) or [2**63], call.constant(True, "bool")
    condition, carried = call.optional(1) or always, list(map(call.input, range(2, len(call.inputs))))
    steps: list[list[Tensor]] = []
    while len(steps) < most and _holds(condition):
        again, *results = bodies["body"]([call.constant(len(steps), "int64"), condition, *carried])
        condition, carried = again if call.optional(1) else always, results[: len(carried)]
        steps.append([call.reshape(each, (1, *each.shape)) for each in results[len(carried) :]])
    return [*carried, *(call.join(parts, 0) for parts in zip(*steps, strict=True))]


FLOWS: dict[str, Callable[[OnnxNode, Bodies], list[Tensor]]] = {"If": _if, "Loop": _loop}
