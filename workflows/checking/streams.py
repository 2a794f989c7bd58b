"""Checks the layers inside command streams while compiling, since a self-test's CPU never sees them.

On the board, the self-test's CRC then shows that the streams are these, and its outputs that the NPU runs them.
"""

from microkiln.compiler.ir.graph import describe_span
from microkiln.compiler.project.bundle import Model
from microkiln.compiler.reference import Reference
from microkiln.errors import CheckFailed
from microkiln.workflows.checking.layers import ProgramCheck
from microkiln.workflows.execution.stream_tensors import inner_values, replayed


def require_right_streams(model: Model) -> None:
    """Replays the streams on the self-test's sample."""
    program = model.program
    streams = [layer for layer in program.steps if layer.kernel and layer.kernel.served_places]
    if not (streams and model.source.has_reference and model.sample.outputs):
        return
    reference, check = Reference(program.graph), ProgramCheck(model.source, program)
    for done, inputs in enumerate(model.sample.given, 1):
        shown = reference.trace(inputs)
        for layer in streams if done == model.sample.rounds else ():
            shown |= inner_values(layer, replayed(layer, program.board, shown), shown)
        comparisons = check.compare(shown)
    nodes = {tensor: node for layer in streams for tensor, node in layer.region.graph.producers.items()}
    wrong = next((each for each in comparisons if each.wrong.any()), None)
    if wrong and wrong.tensor in nodes:  # the self-test covers the other layers
        where = f"{describe_span(nodes[wrong.tensor].span)} of {model.source.name}"
        raise CheckFailed("mismatch", f"the command stream gets {where} wrong; `microkiln run` tells more")
