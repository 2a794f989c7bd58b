"""TensorFlow Lite Micro's custom operators, and those that the user is to supply."""

import dataclasses
import math
import struct
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np
from flatbuffers import flexbuffers

from microkiln.compiler.frontends.tflite.entry import Entry
from microkiln.compiler.frontends.tflite.recurrent import exchange, stateful
from microkiln.compiler.ir.graph import InvalidNode, Node, Operator
from microkiln.compiler.ir.tensor import Shape, Tensor
from microkiln.compiler.ops import Concatenation, Reshape, Slice
from microkiln.compiler.ops.checks import require, require_dtype
from microkiln.compiler.ops.custom import Custom
from microkiln.compiler.ops.detection import DetectionPostProcess
from microkiln.compiler.ops.signal import fourier, frames, levels, spectrum
from microkiln.compiler.ops.signal.base import last_length, vector_length

_Op = TypeVar("_Op", bound=Operator)
_MAX_OPTION_BYTES = 4096  # the most that a known operator's options may take


def unknown(name: str, entry: Entry) -> list[Node]:
    require(entry.custom_operators, "this custom operator is unknown; to supply it in C, pass --custom-operators")
    require(entry.outputs, "it has no output")
    present = tuple(tensor for tensor in entry.inputs if tensor and tensor.type.size)
    require(not any(tensor in entry.variables for tensor in present), "a function in C cannot change a variable")
    absent = tuple(index for index, tensor in enumerate(entry.inputs) if not (tensor and tensor.type.size))
    shapes = tuple(tensor.shape for tensor in entry.outputs)
    return [
        Node(Custom(name.removeprefix("CUSTOM:"), shapes, _raw(entry).hex(), absent), present, tuple(entry.outputs))
    ]


def _raw(entry: Entry) -> bytes:
    require(entry.table.LargeCustomOptionsOffset() <= 1, "its options are stored after the flatbuffer")
    return bytes(entry.file.numbers(entry.table, "CustomOptions"))


def _options(entry: Entry) -> Mapping[str, float | None]:
    """Its FlexBuffers map, with None for what is not a number."""
    if not (raw := _raw(entry)):
        return {}
    require(len(raw) <= _MAX_OPTION_BYTES, f"its options have {len(raw):,} bytes")
    require(not entry.table.CustomOptionsFormat(), "its options are not a FlexBuffers map")
    try:
        stored = flexbuffers.GetRoot(raw).AsMap
        pairs = [(key.AsKey, value) for key, value in zip(stored.Keys, stored.Values, strict=True)]
        return {key: value.Value if value.IsNumeric or value.IsBool else None for key, value in pairs}
    except (struct.error, ValueError, TypeError, LookupError):
        raise InvalidNode("its options are not a FlexBuffers map") from None


def _option(entry: Entry, name: str, kind: Any = int) -> Any:
    entry.read_options.add(name)
    if (value := _options(entry).get(name)) is None:
        raise InvalidNode(f"its option {name} is missing")
    require(abs(value) < 2**63, f"its option {name} is {value}")
    return float(np.float32(value)) if kind is float else kind(value)


def _configured(kind: type[_Op], entry: Entry, **known: int) -> _Op:
    """Its attributes are the options of the same names."""
    options, fields = _options(entry), (each for each in dataclasses.fields(kind) if each.name not in known)
    wanted = [each for each in fields if each.name in options or each.default is dataclasses.MISSING]
    return kind(**{each.name: _option(entry, each.name, each.type) for each in wanted}, **known)


def _with_all_options(expand: Callable[[Entry], list[Node]], entry: Entry) -> list[Node]:
    """TensorFlow adds the type of the input as T, and its own notes under names that start with an underscore."""
    nodes = expand(entry)
    for name in _options(entry):
        require(name in (*entry.read_options, "T") or name.startswith("_"), f"its option {name} is not supported")
    return nodes


def _plain(kind: type[Operator], entry: Entry, **known: int) -> list[Node]:
    require(len(entry.inputs) == kind.arity, f"it takes {kind.arity} inputs, not {len(entry.inputs)}")
    return [Node(_configured(kind, entry, **known), entry.all_inputs(), tuple(entry.outputs))]


def _energy(entry: Entry) -> list[Node]:
    stored = entry.outputs[0].shape
    return _plain(spectrum.SignalEnergy, entry, bins=stored[0] if stored else entry.input(0).type.size // 2)


def _held(entry: Entry, shape: Shape, fill: int = 0) -> Tensor:
    """A new variable of the input's type."""
    type_ = entry.input(0).type
    require_dtype(entry.input(0), "input", ("int8", "int16", "uint32", "float32"))
    require(math.prod(shape) <= frames.MAX_SAMPLES, f"its state {list(shape)} is too large")
    name = f"{entry.outputs[0].name}.held"
    return entry.variables.declare(name, entry.filled(shape, type_.dtype, fill), type_.quantization)


def _wait(entry: Entry, runs: int) -> Tensor:
    return entry.variables.declare(f"{entry.outputs[0].name}.wait", np.array(runs, np.int32))


def _framer(entry: Entry) -> list[Node]:
    op = _configured(frames.SignalFramer, entry)
    return stateful(op, entry, [_held(entry, op.held_shape(entry.input(0))), _wait(entry, op.first_wait)])


def _overlap_add(entry: Entry) -> list[Node]:
    op = _configured(frames.SignalOverlapAdd, entry)
    return stateful(op, entry, [_held(entry, op.held_shape(entry.input(0)))])


def _stacker(entry: Entry) -> list[Node]:
    op, data = _configured(frames.SignalStacker, entry), _channels(entry)
    held, wait = _held(entry, op.held_shape(data)), _wait(entry, frames.UNSTARTED)
    waited = Tensor(f"{wait.name}.next", wait.type)
    before = exchange(entry, held, entry.outputs[0]), exchange(entry, wait, waited)
    return [Node(op, (data, *before), (*entry.outputs, waited))]


def _spectral_subtraction(entry: Entry) -> list[Node]:
    op, data = _configured(levels.SignalFilterBankSpectralSubtraction, entry), _channels(entry)
    noise = exchange(entry, _held(entry, data.shape), entry.outputs[-1])
    return [Node(op, (data, noise), tuple(entry.outputs))]


def _channels(entry: Entry) -> Tensor:
    found, wanted = vector_length(entry.input(0)), _option(entry, "num_channels")
    require(found == wanted, f"its input has {found} channels, not {wanted}")
    return entry.input(0)


def _delay(entry: Entry) -> list[Node]:
    data, delay = entry.input(0), _option(entry, "delay_length")
    require(delay >= 0, f"its delay_length is {delay}")
    length, axis = last_length(data), len(data.shape) - 1
    if delay == 0:
        return [Node(Reshape(data.shape), (data,), tuple(entry.outputs))]
    held = _held(entry, (*data.shape[:-1], delay))
    stream, rest = _resized(data, "stream", axis, delay + length), _resized(held, "next", axis, delay)
    return [
        Node(Concatenation(axis), (exchange(entry, held, rest), data), (stream,)),
        Node(_part(data.shape, axis, 0), (stream,), tuple(entry.outputs)),
        Node(_part(rest.shape, axis, length), (stream,), (rest,)),
    ]


def _circular_buffer(entry: Entry) -> list[Node]:
    data, shape = entry.input(0), entry.outputs[0].shape
    require(
        len(shape) == 4 and shape[0] == 1 and shape[1] > 0 and data.shape == (1, 1, *shape[2:]),
        f"its input {list(data.shape)} is not one slot of its output {list(shape)}",
    )
    # Without the option, TensorFlow Lite Micro takes only these lengths to have a stride of 1.
    given = _option(entry, "cycles_max") if "cycles_max" in _options(entry) else 0
    stride = max(given, 0) or (1 if shape[1] in (5, 13, 25) else 2)
    require(stride == 1, f"it lets only one run in {stride} go on; only a cycles_max of 1 is supported")
    if shape[1] == 1:
        return [Node(Reshape(shape), (data,), tuple(entry.outputs))]
    require_dtype(data, "input", ("int8",))
    zero = data.zero_point if data.type.quantization else 0
    require(-128 <= zero < 128, f"its input has the zero point {zero}")
    held = _held(entry, (1, shape[1] - 1, *shape[2:]), zero)
    rest = _resized(held, "next", 1, shape[1] - 1)
    return [
        Node(Concatenation(1), (exchange(entry, held, rest), data), tuple(entry.outputs)),
        Node(_part(rest.shape, 1, 1), (entry.outputs[0],), (rest,)),
    ]


def _resized(tensor: Tensor, role: str, axis: int, length: int) -> Tensor:
    shape = (*tensor.shape[:axis], length, *tensor.shape[axis + 1 :])
    return Tensor(f"{tensor.name}.{role}", dataclasses.replace(tensor.type, shape=shape))


def _part(shape: Shape, axis: int, start: int) -> Slice:
    return Slice(tuple(start * (each == axis) for each in range(len(shape))), shape, (1,) * len(shape))


_PLAIN = (
    DetectionPostProcess,
    fourier.SignalIrfft,
    fourier.SignalRfft,
    levels.SignalFilterBankLog,
    levels.SignalPCAN,
    spectrum.SignalFftAutoScale,
    spectrum.SignalFilterBank,
    spectrum.SignalFilterBankSquareRoot,
    spectrum.SignalWindow,
)

_EXPANSIONS: dict[str, Callable[[Entry], list[Node]]] = {
    **{f"CUSTOM:{kind.name}": partial(_plain, kind) for kind in _PLAIN},
    "CUSTOM:CIRCULAR_BUFFER": _circular_buffer,
    "CUSTOM:SignalDelay": _delay,
    "CUSTOM:SignalEnergy": _energy,
    "CUSTOM:SignalFilterBankSpectralSubtraction": _spectral_subtraction,
    "CUSTOM:SignalFramer": _framer,
    "CUSTOM:SignalOverlapAdd": _overlap_add,
    "CUSTOM:SignalStacker": _stacker,
}
EXPANSIONS = {name: partial(_with_all_options, expand) for name, expand in _EXPANSIONS.items()}
