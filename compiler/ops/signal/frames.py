"""From a stream to frames, and back. Each takes its state after its data, and gives the new state last."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Array, Shape, Tensor
from microkiln.compiler.ops.checks import require
from microkiln.compiler.ops.signal.base import Signal, last_length, vector_length

MAX_SAMPLES = 2**24  # the most that a state may hold
UNSTARTED = -1  # a stacker's wait before its first frame


@dataclass(frozen=True)
class SignalFramer(Signal):
    """Cuts a frame for each `frame_step` samples along the last axis, and tells whether all of them are whole.

    Its state is the samples that it holds, and a wait: the frames still to come that are not whole, and are zeros.
    """

    name = "SignalFramer"
    arity = 3
    dtypes = ("int16",)
    other_inputs = ("int16", "int32")
    output_types = ("int16", "bool", "int16", "int32")

    frame_size: int
    frame_step: int
    prefill: bool = False  # the stream starts with enough zeros to make the first frame whole

    @property
    def first_wait(self) -> int:
        return 0 if self.prefill else (self.frame_size - 1) // self.frame_step

    @property
    def overlap(self) -> int:
        """How far before its new samples a frame starts."""
        return self.frame_size - self.frame_step if self.prefill else self.first_wait * self.frame_step

    def held_shape(self, data: Tensor) -> Shape:
        self.require_within(1, MAX_SAMPLES, "frame_size", "frame_step")
        require(self.overlap >= 0, "it is prefilled, but its frames are shorter than their step")
        require(last_length(data) % self.frame_step == 0, f"its input is not made of steps of {self.frame_step}")
        return (*data.shape[:-1], max(self.overlap, 1))

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        shape, held = inputs[0].shape, self.held_shape(inputs[0])
        _require_state(inputs[1:], held, ())
        return (*shape[:-1], shape[-1] // self.frame_step, self.frame_size), (), held, ()

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        data, held, wait = values
        stream, count = np.concatenate([held, data], -1), data.shape[-1] // self.frame_step
        starts = held.shape[-1] - self.overlap + self.frame_step * np.arange(count)
        frames = stream[..., starts[:, None] + np.arange(self.frame_size)]
        frames[..., :wait, :] = 0
        return frames, np.array(wait == 0), stream[..., -held.shape[-1] :], np.array(max(wait - count, 0), np.int32)


@dataclass(frozen=True)
class SignalStacker(Signal):
    """Joins the last few vectors, and tells whether that is one of the stacks to use. The first vector is repeated
    as its own left context. Its state is its last stack, and the runs to wait for the next one to use."""

    name = "SignalStacker"
    arity = 3
    dtypes = ("int16",)
    other_inputs = ("int16", "int32")
    output_types = ("int16", "bool", "int32")

    stacker_left_context: int
    stacker_right_context: int
    stacker_step: int

    def held_shape(self, data: Tensor) -> Shape:
        self.require_within(0, MAX_SAMPLES, "stacker_left_context", "stacker_right_context")
        count = self.stacker_left_context + 1 + self.stacker_right_context
        self.require_within(1, count, "stacker_step")
        return (count * vector_length(data),)

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        _require_state(inputs[1:], self.held_shape(inputs[0]), ())
        return inputs[1].shape, (), ()

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        data, held, stored = values
        wait = self.stacker_right_context if stored == UNSTARTED else int(stored)
        stack = np.resize(data, held.shape) if stored == UNSTARTED else np.append(held[data.size :], data)
        return stack, np.array(wait == 0), np.array((wait or self.stacker_step) - 1, np.int32)


@dataclass(frozen=True)
class SignalOverlapAdd(Signal):
    """Adds [..., frame, sample] into a stream, each frame `frame_step` after the last. Its state is the open sums."""

    name = "SignalOverlapAdd"
    arity = 2
    dtypes = ("int16", "float32")
    other_inputs = ("T",)
    output_types = ("T", "T")

    frame_step: int

    def held_shape(self, data: Tensor) -> Shape:
        require(len(data.shape) >= 2, f"its input {list(data.shape)} is not made of frames")
        self.require_within(1, last_length(data), "frame_step")
        return (*data.shape[:-2], max(data.shape[-1] - self.frame_step, 1))

    def output_shapes(self, inputs: Sequence[Tensor]) -> tuple[Shape, ...]:
        shape = inputs[0].shape
        _require_state(inputs[1:], self.held_shape(inputs[0]))
        return (*shape[:-2], shape[-2] * self.frame_step), inputs[1].shape

    def evaluate(self, node: Node, values: Sequence[Array]) -> tuple[Array, ...]:
        (data, held), step = values, self.frame_step
        *outer, count, size = data.shape
        bound = 2**15 if data.dtype == np.int16 else math.inf
        stream = np.zeros((*outer, count * step + held.shape[-1]), np.float32)  # exact for sums of two int16 values
        stream[..., : held.shape[-1]] = held
        for frame in range(count):
            covered = stream[..., frame * step :][..., :size]
            covered[:] = (covered + data[..., frame, :]).clip(-bound, bound - 1)
        return tuple(np.split(stream.astype(data.dtype), [count * step], -1))


def _require_state(tensors: Sequence[Tensor], *shapes: Shape) -> None:
    found = tuple(tensor.shape for tensor in tensors)
    require(found == shapes, f"its state should be {list(map(list, shapes))}, not {list(map(list, found))}")
