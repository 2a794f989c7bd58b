"""The stored sample of a self-test, and its right answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from microkiln.compiler.ir.graph import Graph
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.noise import seeded_inputs
from microkiln.compiler.ops.control import loop_depth
from microkiln.compiler.reference import evaluate
from microkiln.compiler.tolerance import default_tolerance
from microkiln.errors import CheckFailed

_MAX_NESTED_WORK = 2**32  # past which the reference of loops within loops might never end


@dataclass(frozen=True)
class Oracle:
    """Where a self-test's expected outputs come from. `answer` gives none where it cannot tell."""

    name: str
    answer: Callable[[Graph, Sequence[Array]], Sequence[Array]]


REFERENCE = Oracle("the reference", evaluate)


@dataclass(frozen=True)
class Expected:
    values: list[int] | list[float]  # floats where there is a tolerance, and otherwise bytes
    tolerance: float


@dataclass(frozen=True)
class Sample:
    inputs: tuple[list[int], ...]  # as bytes
    outputs: tuple[Expected, ...]
    status: str = "MICROKILN_OK"  # that the run must return

    @classmethod
    def of(cls, source: Graph, oracle: Oracle) -> "Sample":
        """Noise, or else positive noise, which a root or a quotient can take. Failing both, the error is the answer."""
        noise = [samples[0] for samples in seeded_inputs(source, samples=1, seed=0)]
        if any(loop_depth(node) > 1 and node.op.work(node) > _MAX_NESTED_WORK for node in source.nodes):
            return cls(tuple(map(_bytes, noise)), ())
        positive = (_positive(values, port.tensor) for values, port in zip(noise, source.inputs, strict=True))
        for inputs in map(list, (noise, positive)):
            try:
                outputs = oracle.answer(source, inputs)
            except CheckFailed as error:
                if error.code != "bad-data":
                    raise
            else:
                expected = (_expected(array, default_tolerance(source, array)) for array in outputs)
                return cls(tuple(map(_bytes, inputs)), tuple(expected))
        return cls(tuple(map(_bytes, noise)), (), "MICROKILN_E_DATA")


def _positive(values: Array, tensor: Tensor) -> Array:
    if values.dtype.kind not in "iu":
        return values
    limits, zero = np.iinfo(values.dtype), tensor.zero_point if tensor.type.quantization else 0
    return np.asarray(values.clip(min=min(max(zero + 1, limits.min), limits.max)))


def _expected(array: Array, tolerance: float) -> Expected:
    return Expected(array.ravel().tolist() if tolerance else _bytes(array), float(tolerance))


def _bytes(array: Array) -> list[int]:
    return list(np.asarray(array).tobytes())
