"""Has the package onnx fold constants and infer types for the nodes that no converter takes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from microkiln.compiler.frontends.onnx.declared import computed_type
from microkiln.compiler.frontends.onnx.node import MALFORMED
from microkiln.compiler.frontends.onnx.understood import attributes_of
from microkiln.compiler.ir import limits
from microkiln.compiler.ir.graph import InvalidNode
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.ops.builder import MAX_CONSTANT_VALUES
from microkiln.compiler.ops.checks import require

# Shape arithmetic may use operators and types that we have no kernels for.
FOLDED = frozenset(
    """Abs Add Cast Ceil Clip Concat Div Einsum Equal EyeLike Floor Gather GatherElements Greater Less Max Min Mod Mul
    Neg NonZero Pow ReduceProd ReduceSum ScatterElements Sign Sub Transpose Trilu Where""".split()  # noqa: SIM905
)
_ONNX_ERRORS = (
    *MALFORMED,
    RuntimeError,
    AssertionError,
    onnx.defs.SchemaError,
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
)
_STEPS_PER_VALUE = 64  # onnx's reference loops in Python for some of these operators


def can_fold(kind: str, inputs: Sequence[Tensor | None]) -> bool:
    return kind in FOLDED and all(each.is_constant for each in inputs if each) and _work(inputs) <= MAX_CONSTANT_VALUES


def folded(node: Any, inputs: Sequence[Tensor | None], opset: int, allowance: limits.Allowance) -> list[Tensor]:
    from onnx.reference import ReferenceEvaluator

    allowance.spend(limits.WORK, _STEPS_PER_VALUE * _work(inputs))
    feeds = {name: tensor.values for name, tensor in zip(node.input, inputs, strict=True) if tensor}
    read, written = ([onnx.ValueInfoProto(name=name) for name in side] for side in (feeds, node.output))
    try:
        schema = onnx.defs.get_schema(node.op_type, opset)
        for name in attributes_of(node):
            require(name in schema.attributes, f"its attribute {name} is not supported")
        require(len(node.input) <= schema.max_input, f"its input {schema.max_input} is not supported")
        graph = onnx.helper.make_graph([node], "constant", read, written)
        results = map(np.asarray, ReferenceEvaluator(graph, {"": opset}).run(None, feeds))
    except _ONNX_ERRORS as error:
        raise InvalidNode(f"it cannot be computed from its constant inputs ({error})") from None
    return [Tensor.constant(node.output[0], each.astype(computed_type(each.dtype.name))) for each in results]


def _work(inputs: Sequence[Tensor | None]) -> int:
    """None of these operators does more than pair each value of one input with each of the others'."""
    return math.prod(size for tensor in inputs if tensor for size in tensor.shape if size)


def inferred(node: Any, inputs: Sequence[Tensor | None], opset: int) -> Mapping[str, Any]:
    """The types of a node's outputs. Given a whole graph, onnx would let their ranks double from node to node."""
    given = {name: tensor for name, tensor in zip(node.input, inputs, strict=False) if tensor}
    if any(entry.HasField("g") or entry.graphs for entry in node.attribute):
        return {}
    try:
        codes = {name: onnx.helper.np_dtype_to_tensor_dtype(np.dtype(t.type.dtype)) for name, t in given.items()}
        types = {name: onnx.helper.make_tensor_type_proto(codes[name], t.shape) for name, t in given.items()}
        small = {name: t.values for name, t in given.items() if t.is_constant and t.type.size <= 2 * limits.RANK.most}
        data = {name: onnx.numpy_helper.from_array(values) for name, values in small.items()}
        schema = onnx.defs.get_schema(node.op_type, min(opset, onnx.defs.onnx_opset_version()), node.domain)
        return onnx.shape_inference.infer_node_outputs(schema, node, types, data)
    except _ONNX_ERRORS:
        return {}
