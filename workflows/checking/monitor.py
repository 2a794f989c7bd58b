"""Compares each sample's layers with the reference while the samples run."""

from collections.abc import Container

import numpy as np

from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.ops import If
from microkiln.compiler.reference import value_of
from microkiln.errors import CheckFailed
from microkiln.workflows.checking.comparison import TensorComparison, WrongTensor
from microkiln.workflows.checking.layers import ProgramCheck
from microkiln.workflows.execution.probing import Values, Watch
from microkiln.workflows.execution.runner import Runner


class LayerMonitor:
    """Give its `watch` to a simulation. Afterwards it holds what it found in the first `count` samples."""

    def __init__(self, runner: Runner, count: int, resets: Container[int], tolerance: float | None) -> None:
        self.watch = Watch(count, self._compare)
        self.wrong: WrongTensor | None = None  # the first
        self.error: CheckFailed | None = None  # the first that the reference raised
        # For each sample whose layers were all right, how each output compared as a layer's result
        self.layer_outputs: dict[int, list[TensorComparison | None]] = {}
        self.exact_outputs: dict[int, list[Array]] = {}  # the reference's, where they came as a by-product

        self._runner, self._resets, self._tolerance = runner, resets, tolerance
        self._check = ProgramCheck(runner.graph, runner.program, tolerance or 0)
        self._has_number: dict[Tensor, bool] = {}  # whether the tensor ever held anything but NaN
        ifs = (node for node in runner.graph.nodes if isinstance(node.op, If) and not node.inputs[0].is_constant)
        self._conditions: dict[Node, set[bool]] = {node: set() for node in ifs}  # the values that each IF has met

    @property
    def tensor_count(self) -> int:
        return len(self._has_number)

    @property
    def all_nan(self) -> list[Tensor]:
        """The tensors that were all NaN in every sample, so that their comparisons prove nothing."""
        return [tensor for tensor, has_number in self._has_number.items() if not has_number]

    @property
    def one_sided_ifs(self) -> list[Node]:
        return [node for node, conditions in self._conditions.items() if len(conditions) < 2]

    def _compare(self, sample: int, shown: Values) -> None:
        if sample in self._resets:
            self._check.source_check.reset()
        try:
            comparisons = self._check.compare(shown)
        except CheckFailed as error:  # It is raised later, since the firmware's own error comes first.
            self.error = self.error or error
            return
        runner, values = self._runner, self._check.source_check.values
        by_tensor = {each.tensor: each for each in comparisons}
        for tensor, each in by_tensor.items():
            self._has_number[tensor] = self._has_number.get(tensor) or not np.isnan(each.right).all()
        for node, conditions in self._conditions.items():
            conditions.add(value_of(node.inputs[0], values).item())
        if wrong := WrongTensor.among(sample, comparisons, shown):
            self.wrong = self.wrong or wrong
        else:
            self.layer_outputs[sample] = [by_tensor.get(port.tensor) for port in runner.program.graph.outputs]
        if not self._tolerance and not runner.is_inexact:
            self.exact_outputs[sample] = [value_of(port.tensor, values) for port in runner.graph.outputs]
