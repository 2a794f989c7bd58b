"""Turns the float operators between DEQUANTIZE and QUANTIZE nodes into integer ones, for any frontend."""

from microkiln.compiler.ir.graph import Graph
from microkiln.compiler.ir.limits import Allowance
from microkiln.compiler.passes.substitution import pruned
from microkiln.compiler.passes.transposes import without_transposes
from microkiln.compiler.quantization.erf import with_erf_expanded
from microkiln.compiler.quantization.fusion import fused
from microkiln.compiler.quantization.origins import with_origins_spread
from microkiln.compiler.quantization.preparation import with_activations_unfused, with_constants_dequantized
from microkiln.compiler.quantization.qdq import in_integers
from microkiln.compiler.quantization.weights import with_int8_weights


def convert_qdq(graph: Graph, allowance: Allowance | None = None, *, hybrid: bool = False) -> Graph:
    """Each integer operator gives the float operator's result, rounded once. One that cannot do so stays float.

    QUANTIZE rounds ties to even from here on, as in ONNX. Folding constants is charged to the `allowance`.
    With `hybrid`, a layer that stays float keeps its weights as int8 if they were dequantised from that.
    """
    graph = with_activations_unfused(with_constants_dequantized(graph))
    graph = without_transposes(pruned(with_origins_spread(graph)), reorder_floats=True)
    graph = fused(graph, allowance or Allowance())
    graph = in_integers(with_int8_weights(graph) if hybrid else graph)
    return pruned(without_transposes(with_erf_expanded(graph), reorder_floats=True))
