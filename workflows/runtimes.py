"""Other people's runtimes, as a second opinion. Each is used only where the user has installed it."""

import importlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tflite

from microkiln.compiler.frontends import ModelSource
from microkiln.compiler.ir.graph import Graph
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.errors import Refusal

_SPARE_ARENA_BYTES = 32 << 20
# Among the inputs of ONNX's integer products: the data's zero point, and the weights with their zero points.
_PRODUCTS: dict[str, tuple[int | None, tuple[int, ...]]] = {
    "MatMulInteger": (2, (1, 3)),
    "DynamicQuantizeMatMul": (None, (1, 3)),
    "DynamicQuantizeLSTM": (None, (1, 2, 9, 11)),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QGemm"), (2, (3, 5))),
}


class Runtime(ABC):
    """Runs a model's file as `Reference` runs its graph."""

    name: ClassVar[str]
    package: ClassVar[str]
    module: ClassVar[str]
    dense_rounds_once: ClassVar[bool] = False  # where TensorFlow Lite Micro rounds twice

    def __init__(self, model: ModelSource, graph: Graph) -> None:
        try:
            self._module: Any = importlib.import_module(self.module)
        except ImportError:
            raise Refusal("missing-tool", f"--reference {self.name} needs `pip install {self.package}`") from None
        if isinstance(model, Graph):
            raise Refusal("usage", f"{self.name} needs the model's file, not a loaded graph")
        self._graph, self._model = graph, model
        self._content = Path(model).read_bytes() if isinstance(model, str | os.PathLike) else bytes(model)
        if (self._content[4:8] == b"TFL3") != isinstance(self, _TfliteRuntime):
            kind = ".tflite" if isinstance(self, _TfliteRuntime) else ".onnx"
            raise Refusal("usage", f"{self.name} runs only {kind} files, which {graph.name} is not")
        self.reset()

    def reset(self) -> None:
        with self._refusing():
            self._session = self._open()

    def evaluate(self, inputs: Sequence[Array]) -> list[Array]:
        with self._refusing():
            found = self._invoke([np.array(each) for each in inputs])
            for index, (port, values) in enumerate(zip(self._graph.outputs, found, strict=True)):
                if not _suits(values, port.tensor):
                    raise ValueError(
                        f"its output {index} is {values.dtype}{list(values.shape)}, not {port.tensor.type}"
                    )
        return [values.reshape(port.tensor.shape) for port, values in zip(self._graph.outputs, found, strict=True)]

    @abstractmethod
    def tensors(self) -> dict[Tensor, Array]:
        """After an evaluation: the values of those of the graph's that it has."""

    @abstractmethod
    def _open(self) -> Any: ...

    @abstractmethod
    def _invoke(self, inputs: Sequence[Array]) -> list[Array]: ...

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each runtime has its own kinds
            raise Refusal("reference-failed", f"{self.name} cannot run {self._graph.name}: {error}") from None


class _TfliteRuntime(Runtime):
    def tensors(self) -> dict[Tensor, Array]:
        subgraph, found = tflite.Model.GetRootAs(self._content).Subgraphs(0), {}
        last_nodes = {source.index: node for node in self._graph.nodes for source in node.span}
        for index, node in last_nodes.items():
            operator = subgraph.Operators(index) if index < subgraph.OperatorsLength() else None
            for position, tensor in enumerate(node.outputs[: operator.OutputsLength() if operator else 0]):
                number = subgraph.Operators(index).Outputs(position)
                is_named_alike = (subgraph.Tensors(number).Name() or b"").decode(errors="replace") in ("", tensor.name)
                with self._refusing():
                    if is_named_alike and _suits(values := self._tensor(number), tensor):
                        found[tensor] = values.reshape(tensor.shape).copy()
        return found

    @abstractmethod
    def _tensor(self, number: int) -> Array: ...


class _Micro(_TfliteRuntime):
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


class _LiteRt(_TfliteRuntime):
    name, package, module = "litert", "ai-edge-litert", "ai_edge_litert.interpreter"
    dense_rounds_once = True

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


class _OnnxRuntime(Runtime):
    name = package = module = "onnxruntime"

    def _open(self) -> Any:
        options, source = self._module.SessionOptions(), self._model
        options.log_severity_level = 3
        # Its optimiser fuses quantised operators into kernels whose results depend on the computer.
        options.graph_optimization_level = self._module.GraphOptimizationLevel.ORT_DISABLE_ALL
        onnx = importlib.import_module("onnx")
        model = onnx.load(source) if isinstance(source, str | os.PathLike) else onnx.load_from_string(self._content)
        inner = {name for node in model.graph.node for name in node.output} - {o.name for o in model.graph.output}
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(filter(None, inner)))
        _make_weights_unsigned(model.graph, onnx)
        return self._module.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])

    def _invoke(self, inputs: Sequence[Array]) -> list[Array]:
        feed = {port.name: values for port, values in zip(self._session.get_inputs(), inputs, strict=True)}
        found = self._session.run(None, feed)
        self._last = {port.name: np.asarray(v) for port, v in zip(self._session.get_outputs(), found, strict=True)}
        return list(self._last.values())[: len(self._graph.outputs)]

    def tensors(self) -> dict[Tensor, Array]:
        return {
            tensor: tensor.origin.held_as(tensor.type, self._last[tensor.origin.name])
            for tensor in self._graph.producers
            if tensor.origin and tensor.origin.name in self._last
        }


RUNTIMES: dict[str, type[Runtime]] = {kind.name: kind for kind in (_Micro, _LiteRt, _OnnxRuntime)}


def _make_weights_unsigned(graph: Any, onnx: Any) -> None:
    """On x86 without VNNI, onnxruntime's sums of uint8 times int8 saturate, and those of two uint8 are exact."""
    stored = {each.name: each for each in graph.initializer}
    for node in graph.node:
        data_zero, weights = _PRODUCTS.get(node.op_type, (None, ()))
        zero = stored.get(node.input[data_zero]) if data_zero in range(len(node.input)) else None
        if zero is not None and zero.data_type != onnx.TensorProto.UINT8:
            continue
        names = [node.input[position] for position in weights if position < len(node.input)]
        signed = [name for name in names if name in stored and stored[name].data_type == onnx.TensorProto.INT8]
        for position in weights if len(signed) == len(weights) else ():
            values = onnx.numpy_helper.to_array(stored[node.input[position]]).view(np.uint8) ^ np.uint8(128)
            node.input[position] = f"{node.output[0]} (unsigned input {position})"
            graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values), node.input[position]))


def _suits(values: Array, tensor: Tensor) -> bool:
    return values.dtype.name == tensor.type.dtype and values.size == tensor.type.size
