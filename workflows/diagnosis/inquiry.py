"""From a wrong output to the first layer that differs, and from there to one operator."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from microkiln.compiler.ir.graph import Graph, Node, Port, joint_span
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.layer import Layer
from microkiln.compiler.reference import Reference
from microkiln.compiler.region import Region
from microkiln.compiler.tolerance import default_tolerance
from microkiln.errors import MicrokilnError
from microkiln.workflows.comparison import errors_of, largest_error
from microkiln.workflows.diagnosis.leftovers import LEFTOVERS
from microkiln.workflows.diagnosis.reproduction import save_reproduction
from microkiln.workflows.diagnosis.streams import inner_values
from microkiln.workflows.diagnosis.tensors import Values, traced_outputs
from microkiln.workflows.harness import Sequencing
from microkiln.workflows.results import Difference, WrongValue
from microkiln.workflows.runtimes import Runtime
from microkiln.workflows.trial import Trial

_SHOWN_VALUES = 5


@dataclass(frozen=True)
class _Suspect:
    """The `nodes` made `found` of `tensor`. `right` has what it and their inputs should be."""

    layer: Layer | None
    nodes: tuple[Node, ...]
    tensor: Tensor
    sample: int
    found: Array
    right: Values
    cause: str | None = None


@dataclass(frozen=True)
class Inquiry:
    """`inputs` are the samples from the one numbered `first`, before which the state was reset, to the wrong one."""

    trial: Trial
    inputs: Sequence[Array]
    first: int
    tolerance: float | None
    runtime: Runtime | None

    def first_difference(
        self, folder: str | os.PathLike[str] | None, arguments: Mapping[str, object]
    ) -> Difference | str:
        """Or else why there is none. Three things can go wrong: the code, a pass, or the reference itself."""
        if not self.trial.graph.has_reference:
            return "No layer can be named, since a Vela file has no reference. Run the model as it was before Vela."
        suspect = self._in_code()
        if suspect is None and self._passes_change_it():
            return "The code is true to the graph, but a pass has changed the result. --check-passes names it."
        if not (suspect := suspect or self._in_reference()):
            if self.runtime:
                return f"Every layer agrees with the reference, and none that {self.runtime.name} shows differs."
            return (
                "Every layer agrees with the reference, so the expected outputs come from another model, other inputs "
                "or other arithmetic. --reference compares each layer with your own runtime."
            )
        graph = _alone(suspect.nodes, [suspect.tensor])
        inputs, expected = [suspect.right[port.tensor] for port in graph.inputs], [suspect.right[suspect.tensor]]
        cause = suspect.cause or self._try_alone(graph, inputs, expected[0])
        saved, command = save_reproduction(graph, inputs, expected, folder, arguments)
        return self._describe(replace(suspect, cause=cause), str(saved), command)

    @property
    def _samples(self) -> Iterator[tuple[int, list[Array]]]:
        for position in range(len(self.inputs[0]) if self.inputs else 1):
            yield position, [array[position] for array in self.inputs]

    def _wrong(self, found: Array, expected: Array, is_foreign: bool = False) -> Array:
        allowed = default_tolerance(self.trial.graph, expected, is_foreign)
        return errors_of(found, expected) > (allowed if self.tolerance is None else min(allowed, self.tolerance))

    def _in_code(self) -> _Suspect | None:
        sequencing, program = Sequencing(self.first, (self.first,)), self.trial.program
        traced, reference = self.trial.simulate(self.inputs, sequencing, trace=True).traced, Reference(program.graph)
        for position, inputs in self._samples:
            right = reference.trace(inputs)
            for layer, tensor in traced_outputs(program.layers, traced):
                if tensor in right and self._wrong(found := traced[tensor][position], right[tensor]).any():
                    suspect = _Suspect(layer, layer.region.nodes, tensor, self.first + position, found, right)
                    again = self.trial.simulate(self.inputs, replace(sequencing, fill_shift=1), trace=True).traced
                    if again[tensor][position].tobytes() != found.tobytes():
                        suspect = replace(suspect, cause=f"Its output {LEFTOVERS}.")
                    return self._within(layer, suspect) if len(suspect.nodes) > 1 else suspect
        return None

    def _within(self, layer: Layer, suspect: _Suspect) -> _Suspect:
        """Looks inside a command stream. Any other layer of several parts is compiled again, to show each one."""
        right, nodes = suspect.right, layer.region.nodes
        inner = inner_values(layer, self.trial.program.board, right)
        if not inner and len(layer.region.parts) > 1:
            groups = [tuple(node for node in nodes if node.span <= part.span) for part in layer.region.parts]
            groups = sorted(filter(None, groups), key=lambda group: nodes.index(group[-1]))
            graph = _alone(nodes, [group[-1].outputs[0] for group in groups])
            with suppress(MicrokilnError):
                outputs = self.trial.of(graph).simulate([right[port.tensor][None] for port in graph.inputs]).outputs
                inner = {group: values[0] for group, values in zip(groups, outputs, strict=True)}
        for group, found in inner.items():
            if self._wrong(found, right[tensor := group[-1].outputs[0]]).any():
                return replace(suspect, nodes=group, tensor=tensor, found=found)
        return suspect

    def _passes_change_it(self) -> bool:
        before, after = Reference(self.trial.graph), Reference(self.trial.program.graph)
        return any(
            self._wrong(*pair).any()
            for _, inputs in self._samples
            for pair in zip(after.evaluate(inputs), before.evaluate(inputs), strict=True)
        )

    def _in_reference(self) -> _Suspect | None:
        if not self.runtime:
            return None
        graph, reference = self.trial.graph, Reference(self.trial.graph)
        self.runtime.reset(keeps_tensors=True)
        for position, inputs in self._samples:
            self.runtime.evaluate(inputs)
            ours, theirs = reference.trace(inputs), self.runtime.tensors()
            for tensor, node in graph.producers.items():
                if tensor in theirs and self._wrong(ours[tensor], theirs[tensor], True).any():
                    layer = next((each for each in self.trial.program.layers if each.region.span & node.span), None)
                    cause = f"The code is true to microkiln's reference, and {self.runtime.name} computes otherwise."
                    return _Suspect(layer, (node,), tensor, self.first + position, ours[tensor], ours | theirs, cause)
        return None

    def _try_alone(self, graph: Graph, inputs: Sequence[Array], expected: Array) -> str | None:
        try:
            (found,) = self.trial.of(graph).simulate([each[None] for each in inputs]).outputs
        except MicrokilnError:
            return None
        if self._wrong(found[0], expected).any():
            return "It is wrong by itself too."
        return "By itself it is right, so suspect the memory plan, the schedule, or a layer that spoils its inputs."

    def _describe(self, suspect: _Suspect, reproduction: str, command: str) -> Difference:
        found, expected, sources = suspect.found, suspect.right[suspect.tensor], sorted(joint_span(suspect.nodes))
        wrong = np.argwhere(self._wrong(found, expected))
        names = [source.name for source in sources] or [node.op.name for node in suspect.nodes]
        return Difference(
            layer=suspect.layer.index if suspect.layer else None,
            name="+".join(dict.fromkeys(names)),
            source_ops=sorted({source.index for source in sources}),
            target=suspect.layer.target if suspect.layer else None,
            tensor=suspect.tensor.name,
            sample=suspect.sample,
            count=len(wrong),
            size=found.size,
            max_error=largest_error(errors_of(found, expected), found),
            values=[
                WrongValue(index=index, found=found[tuple(index)].item(), expected=expected[tuple(index)].item())
                for index in wrong[:_SHOWN_VALUES].tolist()
            ],
            cause=suspect.cause,
            reproduction=reproduction,
            command=command,
        )


def _alone(nodes: Sequence[Node], outputs: Sequence[Tensor]) -> Graph:
    inputs = (tensor for tensor in Region(tuple(nodes), tuple(outputs)).inputs if not tensor.is_constant)
    return Graph(
        tuple(Port(f"input_{index}", tensor) for index, tensor in enumerate(inputs)),
        tuple(Port(f"output_{index}", tensor) for index, tensor in enumerate(outputs)),
        tuple(nodes),
        "operator",
    )
