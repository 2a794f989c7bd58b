"""What `quantize_dynamic` writes. Its layers become hybrid ones, which compute in float on their inputs as they are.

A layer is (integer product of the quantised inputs, cast to float) times (the product of their scales). So it is enough
to let an input stand for its own quantised form, with the scale 1, as long as nothing else sees either.
"""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import onnx

from microkiln.compiler import ops
from microkiln.compiler.frontends.onnx import layers, recurrent, windows
from microkiln.compiler.frontends.onnx.arithmetic import cast
from microkiln.compiler.frontends.onnx.node import Converter, OnnxNode
from microkiln.compiler.ir.graph import InvalidNode
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.ops.builder import MAX_CONSTANT_VALUES, as_quantization, require_size
from microkiln.compiler.ops.checks import require

QUANTIZER = "DynamicQuantizeLinear"
STRAY = "it is not part of a layer as quantize_dynamic writes it; quantise the float model with quantize_static"
_PRODUCTS = "MatMulInteger", "ConvInteger"
PARTS = QUANTIZER, *_PRODUCTS


def in_layers(graph: Any) -> set[str]:
    """The first outputs of the products in such layers, and of the quantisers whose results only those layers read."""
    makers = {name: node for node in graph.node for name in node.output}
    readers: dict[str, list[Any]] = defaultdict(list)
    for node in graph.node:
        for name in filter(None, node.input):
            readers[name].append(node)
    for entry in graph.output:
        readers[entry.name].append(onnx.NodeProto())

    def is_dynamic(name: str) -> bool:
        return name in makers and makers[name].op_type == QUANTIZER

    def only_reader(node: Any, kind: str) -> Any:
        (reader,) = (each for name in node.output for each in readers[name])
        require(reader.op_type == kind, STRAY)
        return reader

    expected: dict[str, int] = defaultdict(int)  # how many of a tensor's readers belong to layers
    products = set()
    for product in (node for node in graph.node if node.op_type in _PRODUCTS):
        with suppress(InvalidNode, ValueError, LookupError):
            widening = only_reader(product, "Cast")
            scaling = only_reader(widening, "Mul")
            (factor,) = (makers[name] for name in scaling.input if name not in widening.output)
            require(only_reader(factor, "Mul") == scaling and factor.op_type == "Mul", STRAY)
            require(any(each.name == "to" and each.i == onnx.TensorProto.FLOAT for each in widening.attribute), STRAY)
            sources = {n: makers[name].output for n, name in enumerate(product.input[:2]) if is_dynamic(name)}
            require(all(product.input[n::2] == each[::2] for n, each in sources.items()), STRAY)
            require(sorted(filter(is_dynamic, factor.input)) == sorted(each[1] for each in sources.values()), STRAY)
            for name in (name for each in sources.values() for name in each):
                expected[name] += 1
            products.add(product.output[0])
    return products | {
        node.output[0]
        for node in graph.node
        if node.op_type == QUANTIZER and node.output and all(expected[n] == len(readers[n]) for n in node.output)
    }


def _weights(
    call: OnnxNode, stored: Tensor, scale: Tensor | None, zero_point: Tensor | None, axes: tuple[int, ...]
) -> Tensor:
    """Dequantises constant weights. If there are several scales or zero points, they run along `axes`."""
    require(all(each.is_constant for each in (stored, scale, zero_point) if each), STRAY)
    require_size(stored.shape, MAX_CONSTANT_VALUES)
    shape = [size if axis in axes or axis - len(stored.shape) in axes else 1 for axis, size in enumerate(stored.shape)]

    def spread(given: Tensor | None, default: int) -> Any:
        values = given.values.astype(np.float32) if given else np.array(default, np.float32)
        if values.size == stored.shape[0] != np.prod(shape) and len(axes) > 1:  # one for each direction
            return np.broadcast_to(values.reshape(-1, 1, 1), stored.shape)
        return np.broadcast_to(values.reshape(shape) if values.size > 1 else values.ravel()[0], stored.shape)

    scales = spread(scale, 1)
    return call.constant((stored.values - spread(zero_point, 0)) * scales, quantization=as_quantization(scales))


def _product(converter: Callable[[OnnxNode], Tensor], axes: tuple[int, int], call: OnnxNode) -> Tensor:
    def centred(index: int) -> Tensor:
        given, zero_point = call.input(index), call.optional(index + 2)
        if given.type.dtype == "float32":
            return given
        if given.is_constant:
            return _weights(call, given, None, zero_point, (axes[index],))
        # Rows of a quantised embedding come as they are stored.
        require(zero_point is None or zero_point.type.size == 1, "its computed input has several zero points")
        real = cast(call, given, "float32")
        return call.apply(ops.Sub(), real, cast(call, zero_point, "float32")) if zero_point else real

    return converter(call.on(centred(0), centred(1)))


def _matmul(call: OnnxNode) -> Tensor:
    result = layers.matmul(
        call.on(call.input(0), _weights(call, call.input(1), call.input(2), call.optional(3), (-1,)))
    )
    return call.apply(ops.Add(), result, bias) if (bias := call.optional(4)) else result


def _lstm(call: OnnxNode) -> Any:
    """DynamicQuantizeLSTM stores its two matrices transposed, and appends their scales and zero points as inputs."""
    matrices = (_weights(call, call.input(1 + n), call.input(8 + 2 * n), call.input(9 + 2 * n), (0, 2)) for n in (0, 1))
    transposed = (call.constant(each.values.swapaxes(1, 2)) for each in matrices)
    return recurrent.CONVERTERS["LSTM"](call.on(call.input(0), *transposed, *map(call.optional, range(3, 8))))


CONVERTERS: dict[str, Converter] = {
    QUANTIZER: lambda call: [call.input(0), call.constant(1), call.constant(0, "uint8")],
    "ConvInteger": partial(_product, windows.convolution, (1, 0)),
    "MatMulInteger": partial(_product, layers.matmul, (-2, -1)),
    "com.microsoft.DynamicQuantizeLSTM": _lstm,
    "com.microsoft.DynamicQuantizeMatMul": _matmul,
}
