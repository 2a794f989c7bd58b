"""The tensors that a traced run shows."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.layer import Layer
from microkiln.workflows.diagnosis.streams import inner_values
from microkiln.workflows.trial import Trial

Values = Mapping[Tensor, Array]


def named_tensors(trial: Trial, inputs: Sequence[Array], traced: Values) -> dict[str, Array]:
    """The inputs and all that the layers made of them, those inside command streams too, in order."""
    values = dict(zip((port.tensor for port in trial.program.graph.inputs), inputs, strict=True))
    for layer in trial.program.layers:
        if len(layer.region.nodes) > 1 and all(tensor in values for tensor in layer.operands):
            samples = zip(*(values[tensor] for tensor in layer.operands), strict=True)
            inner = [
                inner_values(layer, trial.program.board, dict(zip(layer.operands, s, strict=True))) for s in samples
            ]
            values |= {group[-1].outputs[0]: np.stack([each[group] for each in inner]) for group in inner[0]}
        values |= {tensor: traced[tensor] for tensor in layer.outputs if tensor in traced}
    named: dict[str, Array] = {}
    for position, (tensor, array) in enumerate(values.items()):
        named[f"{tensor.name}#{position}" if tensor.name in named or not tensor.name else tensor.name] = array
    return named


def traced_outputs(layers: Sequence[Layer], traced: Values) -> Iterator[tuple[Layer, Tensor]]:
    return ((layer, tensor) for layer in layers for tensor in layer.outputs if tensor in traced)
