"""What no generator of random files makes: variables, branches, loops, packed weights, and LiteRT's own operators."""

import numpy as np

from microkiln.compiler.ir.tensor import Quantization
from tests.support.subgraphs import Model

VECTOR, COUNT, TRUTH = ("float32", (4,)), ("int32", (1,)), ("bool", (1,))


def with_variables(model, main, **initial):
    once = model.subgraph()
    for name, values in initial.items():
        once.add("ASSIGN_VARIABLE", [once.handle(name), once.constant(values, "float32")])
    main.add("CALL_ONCE", [], options="CallOnceOptions", initSubgraphIndex=once.index)


def accumulate(graph, name, value):
    total = graph.add("ADD", [graph.add("READ_VARIABLE", [handle := graph.handle(name)], VECTOR), value], VECTOR)
    graph.add("ASSIGN_VARIABLE", [handle, total])
    return total


def counting_down(model, *others):
    condition = model.subgraph()
    left = condition.input(*COUNT)
    for type_ in others:
        condition.input(*type_)
    condition.outputs(condition.add("GREATER", [left, condition.constant([0], "int32")], TRUTH))
    return condition.index


def loop(graph, condition, body, inputs, *types):
    return graph.add(
        "WHILE", inputs, *types, options="WhileOptions", condSubgraphIndex=condition, bodySubgraphIndex=body
    )


def swapping():
    main = (model := Model()).subgraph()
    with_variables(model, main, a=[1, 2, 3, 4], b=[5, 5, 5, 5], c=[0, 0, 0, 0], fixed=[9, 8, 7, 6])
    x, handles = main.input(*VECTOR), [main.handle(name) for name in ("a", "b", "c", "fixed")]
    a, b, c, fixed = (main.add("READ_VARIABLE", [handle], VECTOR) for handle in handles)
    for handle, value in zip(handles, (b, a, x), strict=False):
        main.add("ASSIGN_VARIABLE", [handle, value])
    main.outputs(main.add("MUL", [a, fixed], VECTOR), c, accumulate(main, "c", b))
    return model


def branching():
    main = (model := Model()).subgraph()
    with_variables(model, main, total=[1, 1, 1, 1])
    then, otherwise = model.subgraph(), model.subgraph()
    then.outputs(accumulate(then, "total", then.input(*VECTOR)), then.constant([1, 2, 3, 4], "float32"))
    otherwise.outputs(given := otherwise.input(*VECTOR), otherwise.add("NEG", [given], VECTOR))
    x, count = main.input(*VECTOR), main.input(*COUNT)
    large = main.add("GREATER", [count, main.constant([1], "int32")], TRUTH)
    branches = {"thenSubgraphIndex": then.index, "elseSubgraphIndex": otherwise.index}
    results = main.add("IF", [large, x], VECTOR, VECTOR, options="IfOptions", **branches)
    main.outputs(*results, main.add("READ_VARIABLE", [main.handle("total")], VECTOR))
    return model


def nested_loops():
    main = (model := Model()).subgraph()
    with_variables(model, main, total=[0, 0, 0, 0])
    inner, outer = model.subgraph(), model.subgraph()
    left, a, b = inner.input(*COUNT), inner.input(*VECTOR), inner.input(*VECTOR)
    accumulate(inner, "total", a)
    inner.outputs(inner.add("SUB", [left, inner.constant([1], "int32")], COUNT), b, inner.add("ADD", [a, b], VECTOR))
    left, a, step = outer.input(*COUNT), outer.input(*VECTOR), outer.input(*VECTOR)
    types, condition = (COUNT, VECTOR, VECTOR), counting_down(model, VECTOR, VECTOR)
    _, a, _ = loop(outer, condition, inner.index, [left, a, step], *types)
    outer.outputs(outer.add("SUB", [left, outer.constant([1], "int32")], COUNT), a, step)
    operands = [main.input(*COUNT), main.input(*VECTOR), main.constant([1, 0, -1, 2], "float32")]
    results = loop(main, counting_down(model, VECTOR, VECTOR), outer.index, operands, *types)
    main.outputs(results[1], main.add("READ_VARIABLE", [main.handle("total")], VECTOR))
    return model


def growing(steps):
    main, body = (model := Model()).subgraph(), model.subgraph()
    left, items = body.input(*COUNT), body.input(*VECTOR)
    doubled = body.add("CONCATENATION", [items, items], ("float32", (8,)), options="ConcatenationOptions", axis=0)
    body.outputs(body.add("SUB", [left, body.constant([1], "int32")], COUNT), doubled)
    operands = [main.input(*COUNT) if steps is None else main.constant([steps], "int32"), main.input(*VECTOR)]
    main.outputs(loop(main, counting_down(model, VECTOR), body.index, operands, COUNT, VECTOR)[1])
    return model


def int4_weights():
    main, weights = (model := Model()).subgraph(), np.random.default_rng(0).integers(-7, 8, 4 * 2 * 2 * 6)
    packed = (weights[::2] & 15 | weights[1::2] << 4).astype(np.uint8).tobytes()
    operands = [
        main.input("int8", (1, 3, 3, 6), quantization=Quantization((0.5,), (3,))),
        main.tensor("int4", (4, 2, 2, 6), packed, Quantization((0.25,), (0,))),
        main.constant([1, -2, 3, -4], "int32", Quantization((0.125,), (0,))),
    ]
    output = "int8", (1, 3, 3, 4), None, Quantization((3.0,), (0,))
    main.outputs(main.add("CONV_2D", operands, output, options="Conv2DOptions", strideH=1, strideW=1))
    return model


def sparse_weights():
    main = (model := Model()).subgraph()
    weights = main.tensor("float32", (3, 8), np.arange(1, 13, dtype=np.float32).tobytes())
    rows, blocks, inside = levels = [model.schema.DimensionMetadataT() for _ in range(3)]
    rows.denseSize, blocks.format, inside.denseSize = 3, model.schema.DimensionType.SPARSE_CSR, 4
    for field, values in (("arraySegments", [0, 1, 1, 3]), ("arrayIndices", [1, 0, 1])):
        vars(blocks).update({field: model.schema.Uint8VectorT(), f"{field}Type": 3})
        getattr(blocks, field).values = values
    sparsity = main.table.tensors[weights].sparsity = model.schema.SparsityParametersT()
    sparsity.traversalOrder, sparsity.blockMap, sparsity.dimMetadata = [0, 1, 2], [1], levels
    dense = main.add("DENSIFY", [weights], ("float32", (3, 8)))
    main.outputs(main.add("ADD", [main.input("float32", (3, 8)), dense], ("float32", (3, 8))))
    return model


def add_top_k(main, dtype, count, scale=None):
    operands = [main.input(dtype, (2, 3, 9), quantization=scale), main.constant(count, "int32")]
    return main.add("TOPK_V2", operands, (dtype, (2, 3, count), None, scale), ("int32", (2, 3, count)))


def spectra(main, samples):
    operands = [main.input("float32", (3, 1, samples)), main.constant([1, 16], "int32")]
    spectrum = main.add("RFFT2D", operands, ("complex64", (3, 1, 9)))
    return main.add("RESHAPE", [spectrum, main.constant([-1, 9], "int32")], ("complex64", (3, 9)))


def top_k():
    main, scale = (model := Model()).subgraph(), Quantization((0.5,), (3,))
    forms = ("float32", 4), ("int8", 1, scale), ("uint8", 9, scale), ("int64", 3)
    main.outputs(*(output for form in forms for output in add_top_k(main, *form)))
    return model


def one_hot_and_sign():
    main = (model := Model()).subgraph()
    operands = [main.input("int32", (2, 3)), main.constant(5, "int32"), *(main.constant(v, "float32") for v in (7, -1))]
    shapes = {-1: (2, 3, 5), 0: (5, 2, 3), 1: (2, 5, 3)}
    hot = [main.add("ONE_HOT", operands, ("float32", s), options="OneHotOptions", axis=a) for a, s in shapes.items()]
    main.outputs(
        *hot, *(main.add("SIGN", [main.input(dtype, (20,))], (dtype, (20,))) for dtype in ("float32", "int32"))
    )
    return model


def parts_of_a_spectrum():
    main = (model := Model()).subgraph()
    sizes = {"COMPLEX_ABS": 16, "REAL": 11, "IMAG": 20}
    main.outputs(*(main.add(name, [spectra(main, size)], ("float32", (3, 9))) for name, size in sizes.items()))
    return model


def compressed(weights, bits, axis):
    """A model that joins its input to the weights."""
    from tflite_micro import compression

    main, dtype = (model := Model()).subgraph(), weights.dtype.name
    scale = Quantization((0.5,), (0,)) if dtype != "float32" else None
    parts = [main.constant(weights, dtype, scale), main.input(dtype, weights.shape, quantization=scale)]
    joined = dtype, (2 * len(weights), *weights.shape[1:]), None, scale
    main.outputs(main.add("CONCATENATION", parts, joined, options="ConcatenationOptions", axis=0))
    mode = compression.spec.PerTensor() if axis is None else compression.spec.PerChannel(axis)
    wanted = compression.SpecBuilder().add_tensor(0, parts[0]).with_lut(bits, mode).build()
    return bytes(compression.compress(model.content(), wanted))
