"""TensorFlow Lite Micro and LiteRT."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tflite

from microkiln.compiler import ops
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.numerics.rounding_error import near_ties
from microkiln.compiler.ops.quantized import is_quantized
from microkiln.compiler.reference import by_reference
from microkiln.workflows.checking.runtimes.base import Runtime, suits

_SPARE_ARENA_BYTES = 32 << 20


class _TfliteRuntime(Runtime):
    suffix = ".tflite"

    def tensors(self) -> dict[Tensor, Array]:
        subgraph, found = tflite.Model.GetRootAs(self._content).Subgraphs(0), {}
        last_nodes = {source.index: node for node in self._graph.nodes for source in node.span}
        for index, node in last_nodes.items():
            operator = subgraph.Operators(index) if index < subgraph.OperatorsLength() else None
            for position, tensor in enumerate(node.outputs[: operator.OutputsLength() if operator else 0]):
                number = subgraph.Operators(index).Outputs(position)
                is_named_alike = (subgraph.Tensors(number).Name() or b"").decode(errors="replace") in ("", tensor.name)
                with self._refusing():
                    if is_named_alike and suits(values := self._tensor(number), tensor):
                        found[tensor] = values.reshape(tensor.shape).copy()
        return found

    @abstractmethod
    def _tensor(self, number: int) -> Array: ...


class Micro(_TfliteRuntime):
    name, package, module = "tflite-micro", "tflite-micro", "tflite_micro.python.tflite_micro.runtime"

    def _open(self) -> Any:
        configs = self._module.InterpreterConfig
        return self._module.Interpreter.from_bytes(
            self._content,
            arena_size=_SPARE_ARENA_BYTES + 2 * sum(tensor.type.nbytes for tensor in self._graph.producers),
            intrepreter_config=configs.kPreserveAllTensors,
        )

    def _invoke(self, inputs: Sequence[Array]) -> list[Array]:
        for index, values in enumerate(inputs):
            self._session.set_input(values, index)
        self._session.invoke()
        return [self._session.get_output(index).copy() for index in range(len(self._graph.outputs))]

    def _tensor(self, number: int) -> Array:
        return np.asarray(self._session.GetTensor(number, 0)["tensor_data"])


class LiteRt(_TfliteRuntime):
    name, package, module = "litert", "ai-edge-litert", "ai_edge_litert.interpreter"

    def leeway(self, node: Node, values: Sequence[Array]) -> Array | float:
        """LiteRT's dense layers round only once when they requantise."""
        if not (isinstance(node.op, ops.FullyConnected) and is_quantized(node.output)):
            return super().leeway(node, values)
        once = replace(node, op=replace(node.op, rounds_once=True))
        return np.asarray(near_ties(node, values) | (by_reference(once, values)[0] != by_reference(node, values)[0]))

    def _open(self) -> Any:
        session = self._module.Interpreter(
            model_content=self._content,
            experimental_op_resolver_type=self._module.OpResolverType.BUILTIN_REF,
            experimental_preserve_all_tensors=True,
        )
        for details, port in zip(session.get_input_details(), self._graph.inputs, strict=True):
            if tuple(details["shape"]) != port.tensor.shape:
                session.resize_tensor_input(details["index"], port.tensor.shape)
        session.allocate_tensors()
        return session

    def _invoke(self, inputs: Sequence[Array]) -> list[Array]:
        for details, values in zip(self._session.get_input_details(), inputs, strict=True):
            self._session.set_tensor(details["index"], values)
        self._session.invoke()
        return [self._tensor(details["index"]) for details in self._session.get_output_details()]

    def _tensor(self, number: int) -> Array:
        return np.asarray(self._session.get_tensor(number))
