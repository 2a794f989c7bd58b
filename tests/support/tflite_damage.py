"""Small .tflite files of every family, and damage that leaves their flatbuffer well formed."""

import math
from collections import defaultdict
from contextlib import suppress
from random import Random

import numpy as np
import tflite
from flatbuffers import flexbuffers

from tests.support import random_arithmetic, random_files, random_movement, streaming_files, unusual_files
from tests.support.environment import CASES
from tests.support.mutation import awkward, rearrange
from tests.support.subgraphs import packed

_LARGEST = 12_000
_TYPES = {
    getattr(tflite.TensorType, name.upper()): np.dtype(name)
    for name in ("int8", "uint8", "int16", "int32", "uint32", "int64", "uint64", "float16", "float32", "bool")
}


def examples(_folder, step=1):
    """With a `step`, only some of the generators' forms."""
    unusual = [getattr(unusual_files, name)() for name in ("swapping", "branching", "nested_loops", "top_k")]
    unusual += [unusual_files.growing(3), unusual_files.one_hot_and_sign(), unusual_files.parts_of_a_spectrum()]
    unusual += [unusual_files.int4_weights(), unusual_files.sparse_weights()]
    yield from (model.content() for model in unusual)
    yield from (path.read_bytes() for path in sorted(CASES.glob("*.tflite"))[::step] if path.stat().st_size < _LARGEST)
    yield from (unusual_files.compressed(np.arange(60, dtype="i1").reshape(4, 15) % 4, 3, axis) for axis in (None, 0))
    movements = [(kind, dtype) for kind, (some, more) in random_movement.ORACLES.items() for dtype in (*some, *more)]
    for nodes, forms in (
        (lambda form, seed: random_files.random_file_nodes(*form, 1, seed), random_files.FORMS),
        (lambda form, seed: random_arithmetic.RandomArithmetic(seed).nodes(*form, 1), random_arithmetic.FORMS),
        (lambda form, seed: random_movement.RandomMovement(seed).nodes(*form, 1), movements),
    ):
        for number, form in enumerate(forms[::step]):
            yield min((random_files.file_of(nodes(form, 2 * number + n)) for n in range(2)), key=len)
    for form in list(streaming_files.FORMS)[::step]:
        files = (streaming_files.file_of(streaming_files.random_layers(form, 1, seed)) for seed in range(3))
        yield from sorted(files, key=len)[:2]


def damaged(content, seed):
    from ai_edge_litert.schema_py_generated import ModelT

    random, model = Random(seed), ModelT.InitFromPackedBuf(content)
    with suppress(TypeError, ValueError, IndexError, KeyError, OverflowError):  # what the schema cannot hold
        for _ in range(random.choice([1, 1, 1, 2, 3])):
            random.choice([_field, _field, _option, _option, _size, _size, _type, _value, _scale])(random, model)
        return packed(model)
    return content


def _fields(table):
    for name, value in vars(table).items():
        yield table, name
        for inner in value if isinstance(value, list) else [value]:
            yield from _fields(inner) if hasattr(inner, "Pack") else ()


def _changed(random, value):
    if isinstance(value, bool | int | float):
        return awkward(random, value)
    if isinstance(value, bytes | str):
        return random.choice([b"", b"*/\n\xff", value[:-1], value * 50])
    if not isinstance(value, list | np.ndarray) or not len(value) or random.random() < 0.05:
        return None
    items = value.tolist() if isinstance(value, np.ndarray) else value
    if hasattr(items[at := random.randrange(len(items))], "Pack") or random.random() < 0.3:
        rearrange(random, items)
    else:
        items[at] = awkward(random, items[at])
    return np.array(items, value.dtype) if isinstance(value, np.ndarray) else items


def _field(random, table):
    """Each kind is as likely as another, however many of it there are."""
    kinds = defaultdict(list)
    for owner, name in _fields(table):
        if getattr(owner, name) is not None:
            kinds[type(owner), name].append((owner, name))
    owner, name = random.choice(random.choice(list(kinds.values())))
    setattr(owner, name, _changed(random, getattr(owner, name)))


def _option(random, model):
    operator = random.choice(random.choice(model.subgraphs).operators)
    if operator.builtinOptions and vars(operator.builtinOptions):
        _field(random, operator.builtinOptions)
    elif operator.customOptions is not None:
        options = flexbuffers.Loads(bytes(operator.customOptions))
        key = random.choice(list(options))
        options[key] = awkward(random, options[key]) if random.random() < 0.9 else random.choice(["", 0.5, [1], None])
        operator.customOptions = np.frombuffer(flexbuffers.Dumps(options), np.uint8)
    else:
        code, other = model.operatorCodes[operator.opcodeIndex], random.randrange(162)
        code.builtinCode, code.deprecatedBuiltinCode = other, min(other, 127)


def _tensors(model):
    return [tensor for graph in model.subgraphs for tensor in graph.tensors]


def _values(model, tensor):
    return np.frombuffer(bytes(model.buffers[tensor.buffer].data), _TYPES[tensor.type]).copy()


def _store(model, tensor, values):
    model.buffers[tensor.buffer].data = values.view(np.uint8)


def _is_stored(model, tensor):
    return model.buffers[tensor.buffer].data is not None


def _size(random, model):
    """It changes wherever it occurs, and so do the constants, which leaves many models consistent."""
    old = random.choice([int(size) for tensor in _tensors(model) for size in tensor.shape])
    new = awkward(random, old)
    for tensor in _tensors(model):
        if old in tensor.shape:
            tensor.shape = [new if size == old else int(size) for size in tensor.shape]
            if _is_stored(model, tensor) and math.prod(tensor.shape) < _LARGEST:
                _store(model, tensor, np.resize(_values(model, tensor), tensor.shape).ravel())
            if (given := tensor.quantization) and 1 < np.size(given.scale) == old and new < _LARGEST:
                given.scale, given.zeroPoint = np.resize(given.scale, new), np.resize(given.zeroPoint, new)


def _type(random, model):
    chosen, new, is_alone = random.choice(_tensors(model)), random.choice(list(_TYPES)), random.random() < 0.4
    for tensor in [chosen] if is_alone else [each for each in _tensors(model) if each.type == chosen.type]:
        if _is_stored(model, tensor):
            with np.errstate(all="ignore"):
                _store(model, tensor, _values(model, tensor).astype(_TYPES[new]))
        tensor.type = new


def _value(random, model):
    """Small constants are axes, sizes and amounts. A tensor that was an input may become a constant, or the reverse."""
    tensor, graph = random.choice(_tensors(model)), model.subgraphs[0]
    if random.random() < 0.2 and tensor in graph.tensors and math.prod(map(int, tensor.shape)) < _LARGEST:
        inputs = set(graph.inputs) ^ {graph.tensors.index(tensor)}
        model.buffers.append(type(model.buffers[0])())
        is_input, graph.inputs, tensor.buffer = len(inputs) > len(graph.inputs), sorted(inputs), len(model.buffers) - 1
        if not is_input:
            _store(model, tensor, np.resize(np.arange(5).astype(_TYPES[tensor.type]), tensor.shape).ravel())
        return
    tensor = random.choice([each for each in _tensors(model) if _is_stored(model, each)])
    values = _values(model, tensor)
    at = random.randrange(len(values))
    with np.errstate(all="ignore"):
        new = np.array(awkward(random, values[at].item())).astype(values.dtype)
    values[at if random.random() < 0.8 else ...] = new
    _store(model, tensor, values)


def _scale(random, model):
    """Tensors that shared it still do."""
    scaled = [t.quantization for t in _tensors(model) if t.quantization and t.quantization.scale is not None]
    name = random.choice(["scale", "scale", "zeroPoint"])
    old = getattr(random.choice(scaled), name)
    new = np.array(old).tolist()
    new[random.randrange(len(new))] = awkward(random, new[0])
    for each in scaled:
        if np.array_equal(getattr(each, name), old):
            setattr(each, name, new)
