"""Chooses the kernel for a layer with weights."""

from microkiln.compiler.backends.scalar import convolution, dense, depthwise
from microkiln.compiler.backends.scalar.targets import Isa
from microkiln.compiler.backends.shared.accumulators import Accumulators
from microkiln.compiler.interface.cost import budget_for
from microkiln.compiler.interface.kernel import Kernel
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ops.convolution import Weighted


def check(node: Node) -> bool | str:
    assert isinstance(node.op, Weighted)
    inputs, window = node.op.filters(node.inputs[1])[0].size, node.op.window(node.inputs)
    limit = dense.MAX_INPUTS if dense.suits(window, inputs) else convolution.MAX_INPUTS
    return inputs <= limit or f"each output has {inputs} inputs, more than {limit}"


def lower(region: Region, isa: Isa) -> Kernel:
    node = region.root
    assert isinstance(node.op, Weighted)
    window, acc, zero_point = node.op.window(node.inputs), Accumulators.of(node), node.inputs[0].zero_point
    channels, *_, depth = acc.filters.shape
    if dense.suits(window, acc.filters[0].size):
        return dense.lower(window, acc, isa, budget_for(region.optimize))
    if depth == 1 and channels == window.depth:
        return depthwise.lower(window, acc, zero_point, isa, budget_for(region.optimize))
    return convolution.lower(window, acc, zero_point, isa, budget_for(region.optimize))
