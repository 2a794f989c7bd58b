"""Small ONNX models of every operator and form, and damage that leaves their protobuf well formed."""

import logging
from collections import defaultdict
from contextlib import suppress
from random import Random

import numpy as np

import microkiln
from microkiln.compiler.frontends.onnx.fallbacks import FOLDED
from microkiln.compiler.frontends.onnx.reader import CONVERTERS
from microkiln.compiler.numerics.noise import seeded_inputs
from tests.support import onnx_cases
from tests.support.mutation import INTEGERS, awkward, rearrange
from tests.support.onnx_models import dynamic, model_of, onnx, parsed, quantized

_NESTED = [
    onnx_cases.LOOP,
    """(float[2,3] x) => (float[2,3] y) { a = mine.twice<k = 0.5>(x)  y = mine.outer(a) }
    <domain: "mine", opset_import: ["" : 18]> twice <k> (p) => (q) { t = LeakyRelu<alpha: float = @k>(p) q = Add(t, p) }
    <domain: "mine", opset_import: ["" : 18, "mine" : 1]> outer (p) => (q) { q = mine.twice<k = 2.0>(p) }""",
    """(float[3,3] x) => (float[3,3] y) <float[3,3] c = {1,0,2,0,3,0,4,0,5}, int64[1,3] i = {0,2,1}, int64 k = {1}> {
    e = Einsum<equation = "ij,jk->ik">(c, c)  l = EyeLike(e)  t = Trilu(c, k)  n = NonZero(c)  r = Gather(c, k)
    u = GatherElements(c, i)  s = ScatterElements(c, i, u)  v = Constant<value = float[1] {2}>()
    y = Sum(x, e, l, t, s, r, v) }""",
]
_WORDS = "VALID SAME_UPPER SAME_LOWER reflect edge wrap linear cubic reverse bidirectional CRD align_corners Relu x y"
_LOCATIONS = ["weights.bin", "../weights.bin", "", ".", "\0", "a" * 5000, "0", "4", "-4", "1e3", "9" * 30, "length"]
_EXTERNAL = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
_ATTRIBUTES = {
    **dict.fromkeys(["axis", "group", "layout", "block_size", "keepdims", "ceil_mode", "channels_last", "to"], 1),
    **{name: [1, 1] for name in ("axes", "strides", "dilations", "output_shape", "output_padding", "split", "pads")},
    **{"alpha": 0.5, "epsilon": 0.5, "mode": "edge", "auto_pad": "SAME_LOWER", "scales": [1.0, 1.0, 2.0, 2.0]},
}


def examples(folder):
    yield from (parsed(text).SerializeToString() for text in _NESTED)
    onnx.save(model_of("x[1,4] W[4,3] B[3]: y = Gemm(x, W, B)"), path := folder / "external.onnx", **_EXTERNAL)
    yield path.read_bytes()
    yield from (model_of(text, opset).SerializeToString() for opset, each in onnx_cases.CASES.items() for text in each)
    logging.disable()  # the quantiser's advice
    for number, text in enumerate([onnx_cases.RESIDUAL, *(f"x[1,4,6,5] {layer}" for layer in onnx_cases.LAYERS)]):
        model = model_of(text, 21)
        samples = list(zip(*seeded_inputs(microkiln.load(model.SerializeToString()), 2, 1), strict=True))
        for forms in (("QDQ", ("QInt8", "QUInt8", "QInt16")[number % 3]), ("QOperator", "QUInt8")):
            yield quantized(model, samples, folder, *forms, per_channel=number % 2 == 0).SerializeToString()
    for text in (onnx_cases.DENSE, onnx_cases.CONVOLUTIONS, onnx_cases.LSTM, onnx_cases.EMBEDDING):
        yield dynamic(text, folder, per_channel=True).SerializeToString()
    logging.disable(logging.NOTSET)


def damaged(content, seed):
    random, model = Random(seed), onnx.load_model_from_string(content)
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        with suppress(TypeError, ValueError, LookupError, OverflowError, NotImplementedError):  # the schema forbids it
            random.choice([_field, _field, _attribute, _attribute, _wiring, _size, _size, _value, _type])(random, model)
    return model.SerializeToString()


def _messages(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for inner in value if field.is_repeated else [value]:
                yield from _messages(inner)


def _all(model, kind):
    return [message for message in _messages(model) if isinstance(message, kind)]


def _changed(random, value):
    if isinstance(value, str | bytes):
        word = random.choice(random.choice([_WORDS.split(), _LOCATIONS]))
        return word if isinstance(value, str) else random.choice([word.encode(), value[:-1], b"\xff"])
    return awkward(random, value)


def _field(random, root):
    """Each kind is as likely as another, however many of it there are."""
    kinds = defaultdict(list)
    for message in _messages(root):
        for field, _ in message.ListFields():
            kinds[field].append(message)
    owner = random.choice(kinds[field := random.choice(list(kinds))])
    value = getattr(owner, field.name)
    if random.random() < 0.05 or (field.message_type and not field.is_repeated):
        owner.ClearField(field.name)
    elif not field.is_repeated:
        setattr(owner, field.name, _changed(random, value))
    elif field.message_type or random.random() < 0.3:
        rearrange(random, items := list(value))
        owner.ClearField(field.name)
        getattr(owner, field.name).extend(items)
    else:
        at = random.randrange(len(value))
        value[at] = _changed(random, value[at])


def _attribute(random, model):
    node = random.choice(_all(model, onnx.NodeProto))
    if not node.attribute or random.random() < 0.2:
        node.attribute.append(onnx.helper.make_attribute(*random.choice(list(_ATTRIBUTES.items()))))
    entry = random.choice(node.attribute)
    if entry.type == entry.INT:
        entry.i = awkward(random, entry.i)
    elif entry.ints and random.random() < 0.8:
        entry.ints[random.randrange(len(entry.ints))] = random.choice(INTEGERS)
    else:
        _field(random, entry)


def _wiring(random, model):
    """A node gets another input or operator, or an input of the model becomes a constant."""
    graph, node, way = model.graph, random.choice(_all(model, onnx.NodeProto)), random.randrange(3)
    if way == 0:
        names = [name for each in graph.node for name in (*each.input, *each.output)]
        node.input[random.randrange(len(node.input))] = random.choice(["", *names])
    elif way == 1:
        node.domain, _, node.op_type = random.choice(sorted({*CONVERTERS, *FOLDED})).rpartition(".")
    else:
        port = random.choice(graph.input)
        shape = [min(axis.dim_value, 9) for axis in port.type.tensor_type.shape.dim]
        graph.initializer.append(onnx.numpy_helper.from_array(np.resize(np.float32([1, -2, 0]), shape), port.name))


def _store(tensor, values):
    tensor.CopyFrom(onnx.numpy_helper.from_array(np.asarray(values), tensor.name))


def _inline(model):
    return [tensor for tensor in _all(model, onnx.TensorProto) if not tensor.external_data]


def _size(random, model):
    """It changes wherever it occurs, and so do the constants, which leaves many models consistent."""
    axes = _all(model, onnx.TensorShapeProto.Dimension)
    new = awkward(random, old := random.choice(axes).dim_value)
    for axis in (axis for axis in axes if axis.dim_value == old):
        axis.dim_value = new
    for tensor in (tensor for tensor in _inline(model) if old in tensor.dims and new < 300):
        _store(tensor, np.resize(onnx.numpy_helper.to_array(tensor), [new if n == old else n for n in tensor.dims]))


def _value(random, model):
    values = onnx.numpy_helper.to_array(tensor := random.choice(_inline(model))).copy()
    at = random.randrange(values.size)
    with np.errstate(all="ignore"):
        new = np.array(awkward(random, values.item(at))).astype(values.dtype)
    values.flat[at if random.random() < 0.8 else ...] = new
    _store(tensor, values)


def _type(random, model):
    declared, new, is_alone = _all(model, onnx.TypeProto.Tensor), random.randrange(1, 17), random.random() < 0.3
    old = random.choice([each.elem_type for each in declared] + [each.data_type for each in _inline(model)])
    for each in (each for each in declared if each.elem_type == old and not is_alone):
        each.elem_type = new
    for tensor in (each for each in _inline(model) if each.data_type == old):
        with np.errstate(all="ignore"):
            _store(tensor, onnx.numpy_helper.to_array(tensor).astype(onnx.helper.tensor_dtype_to_np_dtype(new)))
