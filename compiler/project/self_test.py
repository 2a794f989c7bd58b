"""The stored sample of a self-test, and what its layers and outputs must come to."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, repeat

import numpy as np

from microkiln.compiler.ir.graph import Graph, InvalidNode
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.lowering.program import Program
from microkiln.compiler.numerics.default_samples import COUNT, can_evaluate, default_count, default_samples
from microkiln.compiler.numerics.rounding_error import Perturbed, is_float
from microkiln.compiler.numerics.tolerance import TRIALS, Uncertainty
from microkiln.compiler.project.layer_checks import LayerCheckBuilder, LayerChecks
from microkiln.compiler.project.model import c_type
from microkiln.compiler.reference import Evaluator, Reference, by_reference, value_of
from microkiln.errors import CheckFailed

# A few trials do where rounding moves only floats, since their tolerance is many times their usual error.
_STEADY_TRIALS = 8

Values = Mapping[Tensor, Array]


@dataclass(frozen=True)
class Oracle:
    """Where a self-test's right answers come from. The evaluator raises InvalidNode where it cannot tell."""

    name: str
    evaluator: Evaluator


REFERENCE = Oracle("the reference", by_reference)


@dataclass(frozen=True)
class Expected:
    c_type: str
    values: list[int] | list[float]
    tolerances: list[int]  # the upper 16 bits of a float for each value; if empty, `values` are exact bytes


@dataclass(frozen=True)
class Sample:
    """A model with a state runs several `rounds`, with the inputs rotated by one value in each. The last is checked."""

    inputs: Sequence[Array]
    rounds: int = 1
    outputs: tuple[Expected, ...] = ()
    layers: LayerChecks | None = None
    status: str = "MICROKILN_OK"  # the run must return this

    @classmethod
    def of(cls, program: Program, source: Graph, oracle: Oracle) -> "Sample":
        """The best default sample in which rounding moves no integer, or else the best. If the model takes none of
        them, the error is the answer."""
        candidates, unsteady = list(islice(default_samples(source, 0), COUNT)), list[Sequence[Array]]()
        fallback = cls(candidates[0], status="MICROKILN_E_DATA")
        if not can_evaluate(source):
            return cls(candidates[0])
        for inputs in candidates:
            try:
                sample = cls._answered(program, source, oracle, inputs, must_be_steady=True)
            except InvalidNode:
                return cls(inputs)
            except CheckFailed as error:
                if error.code != "bad-data":
                    raise
                continue
            if sample is None:
                unsteady.append(inputs)
            elif sample.outputs:
                return sample
            else:
                fallback = sample
        return (unsteady and cls._answered(program, source, oracle, unsteady[0], must_be_steady=False)) or fallback

    @classmethod
    def _answered(
        cls, program: Program, source: Graph, oracle: Oracle, inputs: Sequence[Array], must_be_steady: bool
    ) -> "Sample | None":
        rounds = default_count(source, _rounds(inputs)) if source.states else 1

        def last_round(evaluator: Evaluator) -> Values:
            reference = Reference(source, evaluator)
            for each in islice(_rounds(inputs), rounds):
                values = reference.trace(each)
            return values

        right, uncertainty = last_round(oracle.evaluator), Uncertainty.of(source.nodes, source)
        outputs = [value_of(port.tensor, right) for port in source.outputs]
        if not all(np.isfinite(each).any() for each in outputs) or any(np.isnan(v).all() for v in right.values()):
            return cls(inputs, rounds)
        layers = LayerCheckBuilder(program, source, right, uncertainty)
        tolerances = list(map(uncertainty.tolerance, (port.tensor for port in source.outputs), outputs))
        integers = [tensor for tensor in uncertainty.inexact if not is_float(tensor)]
        for trial in range((_STEADY_TRIALS if must_be_steady else TRIALS) if uncertainty.inexact else 0):
            values = last_round(Perturbed(trial, False, oracle.evaluator))
            if must_be_steady and not all(np.array_equal(values[tensor], right[tensor]) for tensor in integers):
                return None
            layers.admit(values)
            for port, tolerance in zip(source.outputs, tolerances, strict=True):
                tolerance.admit(value_of(port.tensor, values))
        expected = tuple(_expected(array, each.values) for array, each in zip(outputs, tolerances, strict=True))
        return cls(inputs, rounds, expected, layers.finish(must_be_steady))

    @property
    def given(self) -> Iterator[list[Array]]:
        """The inputs of each round."""
        return islice(_rounds(self.inputs), self.rounds)


def _rounds(inputs: Sequence[Array]) -> Iterator[list[Array]]:
    for step, arrays in enumerate(repeat(inputs)):
        yield [np.roll(each.ravel(), -step).reshape(each.shape) for each in arrays]


def _expected(array: Array, tolerance: Array) -> Expected:
    if not tolerance.any() and (array.dtype.kind != "f" or np.all(np.abs(array) > 0)):  # 0 and NaN have many forms
        return Expected("uint8_t", list(array.tobytes()), [])
    bits = tolerance.clip(max=2.0**127).astype(np.float32).ravel().view(np.uint32)
    return Expected(c_type(array.dtype.name), array.ravel().tolist(), ((bits + 0xFFFF) >> 16).tolist())
