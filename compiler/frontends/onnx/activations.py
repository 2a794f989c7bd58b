"""The ONNX activations that have no operator of ours, by formulas that keep small results and do not overflow."""

from microkiln.compiler import ops
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.ops import functions
from microkiln.compiler.ops.builder import Builder


def softplus(builder: Builder, data: Tensor) -> Tensor:
    """Computes max(x, 0) + log(1 + exp(-|x|)). What the sum with 1 rounds off is added after the logarithm."""
    small = builder.apply(functions.Exp(), builder.apply(functions.Neg(), builder.apply(ops.Abs(), data)))
    total = builder.apply(ops.Add(), small, 1)
    lost = builder.apply(ops.Sub(), small, builder.apply(ops.Sub(), total, 1))
    logarithm = builder.apply(ops.Add(), builder.apply(functions.Log(), total), lost)
    return builder.apply(ops.Add(), builder.apply(ops.Relu(), data), logarithm)


def celu(builder: Builder, data: Tensor, alpha: float) -> Tensor:
    """Only the negative half is scaled, so the other passes as it is."""
    curve = builder.apply(functions.Elu(), data if alpha == 1 else builder.apply(ops.LeakyRelu(1 / alpha), data))
    return curve if alpha == 1 else builder.apply(ops.LeakyRelu(alpha), curve)
