"""A dense layer is a convolution if its weights are constant, and otherwise a product of two tensors."""

from microkiln.compiler.backends.arm_dsp import convolution, matrices
from microkiln.compiler.backends.shared.checks import quantized
from microkiln.compiler.interface.kernel import Kernel
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ops.quantized import QUANTIZED


def check(node: Node) -> bool | str:
    if not node.inputs[1].is_constant:
        return matrices.check(node)
    return quantized(*QUANTIZED)(node) or convolution.check(node)


def lower(region: Region) -> Kernel:
    return convolution.lower(region) if region.root.inputs[1].is_constant else matrices.lower(region)
