"""ONNX Runtime."""

import importlib
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from microkiln.compiler import ops
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.numerics.rounding_error import near_ties
from microkiln.compiler.ops.quantized import Rounded, is_quantized
from microkiln.workflows.checking.runtimes.base import Runtime

# For each of ONNX's integer products, which input is the data's zero point, and which are the weights and their zero
# points.
_PRODUCTS: dict[str, tuple[int | None, tuple[int, ...]]] = {
    "MatMulInteger": (2, (1, 3)),
    "DynamicQuantizeMatMul": (None, (1, 3)),
    "DynamicQuantizeLSTM": (None, (1, 2, 9, 11)),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QGemm"), (2, (3, 5))),
}


class OnnxRuntime(Runtime):
    name = package = module = "onnxruntime"
    suffix = ".onnx"

    def leeway(self, node: Node, values: Sequence[Array]) -> Array | float:
        """ONNX Runtime computes quantised layers in float32, whose error is much of a 16-bit step.

        A lookup table no longer has its unrounded results, so any of them may have been a tie.
        """
        if isinstance(node.op, Rounded) and is_quantized(node.output):
            return 1 if node.output.type.dtype == "int16" else near_ties(node, values)
        return 1 if isinstance(node.op, ops.Lookup) else super().leeway(node, values)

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


def _make_weights_unsigned(graph: Any, onnx: Any) -> None:
    """On x86 without VNNI, ONNX Runtime saturates when it accumulates uint8 times int8, but not uint8 times uint8."""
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
