"""The forms of supported operators that are refused, and those that become several nodes."""

from dataclasses import replace

import numpy as np
import pytest

import microkiln
from microkiln.compiler.frontends.text import parse_graph
from microkiln.errors import Refusal
from tests.support.random_files import FORMS, RandomOperators, builtin, file_of, integers, like, random_file_nodes

INT8, INT16 = RandomOperators(0), RandomOperators(0, "int16")
X, OTHER, WIDE = INT8.tensor([4, 6], 0.1, 0), INT8.tensor([4, 6], 0.2, 0), INT16.tensor([4, 6])
Y, BOUNDS = like(X, X.shape), [integers([0, 0]), integers([4, 6]), integers([1, 1])]


def strided(bounds=BOUNDS, **fields):
    return builtin("STRIDED_SLICE", [X, *bounds], [Y], "StridedSliceOptions", **fields)


def with_narrow_bias(node):
    bias = node.inputs[-1]
    narrow = replace(bias, type=replace(bias.type, dtype="int32"), data=bias.values.astype(np.int32))
    return replace(node, inputs=(*node.inputs[:-1], narrow))


def biased(kind):
    return next(node for node in random_file_nodes(kind, "int16", 9, 0) if node.inputs[-1].type.dtype == "int64")


REFUSED = {
    "it mixes int8 and int16": builtin("MUL", [X, WIDE], [Y]),
    "an input of it has the scale 0": builtin("SUB", [X, INT8.constant(INT8.int8.tensor([6], 0.0))], [Y]),
    "do not broadcast": builtin("MAXIMUM", [X, like(X, [4])], [Y]),
    "its input is int16; only int8, uint8 or float32 is supported": builtin("HARD_SWISH", [WIDE], [like(WIDE, [4, 6])]),
    "its scales differ by a factor of 128": builtin("HARD_SWISH", [X], [INT8.tensor([4, 6], 1e-4)]),
    "must have the scale 1/256 and the zero point -128": builtin("LOGISTIC", [X], [Y]),
    "multiplier outside 0 to 2": builtin("LEAKY_RELU", [X], [Y], "LeakyReluOptions", Alpha=float("nan")),
    "its output is int8, not float32": builtin("DEQUANTIZE", [X], [Y]),
    "its axes input is not constant": builtin("MEAN", [X, replace(integers([0]), data=None)], [Y]),
    "its axis 2 is outside 2 dimensions": builtin("MEAN", [X, integers([2])], [Y]),
    "its padding is negative": builtin("PAD", [X, integers([[0, -1], [0, 0]])], [Y]),
    "its padding input has 2 values, not 4": builtin("PAD", [X, integers([1, 1])], [Y]),
    "its padding value is not one constant": builtin("PADV2", [X, integers([[1, 1]] * 2), like(X, [1])], [Y]),
    "differ in scale or zero point": builtin("CONCATENATION", [X, OTHER], [Y]),
    "cannot be joined along axis 0": builtin("CONCATENATION", [X, like(X, [4, 5])], [Y]),
    "leave its input": builtin("SLICE", [X, integers([1, 0]), integers([4, 6])], [Y]),
    "does not split into": builtin("SPLIT", [integers([0]), X], [like(X, [1, 6]) for _ in range(3)]),
    "it has a stride of 0": strided([*BOUNDS[:2], integers([1, 0])]),
    "cannot become": builtin("SQUEEZE", [X], [Y], "SqueezeOptions", SqueezeDims=[0]),
    "with an int16 input its bias must be int64": with_narrow_bias(biased("depthwise")),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_a_form_is_refused_with_its_reason(reason):
    with pytest.raises(Refusal, match=rf"operator 0 \({REFUSED[reason].op.name}\): .*{reason}"):
        microkiln.load(file_of([REFUSED[reason]]))


def test_a_split_is_inspected_as_one_operator():
    content = file_of([builtin("UNPACK", [X], [like(X, [6]) for _ in range(4)], "UnpackOptions", Num=4)])
    assert microkiln.inspect(content)["operators"] == [
        {"index": 0, "op": "UNPACK", "inputs": ["int8[4,6]"], "outputs": ["int8[6]"] * 4, "macs": 0}
    ]


def test_every_operator_can_be_printed_and_parsed():
    graph = microkiln.load(file_of([node for form in FORMS for node in random_file_nodes(*form, 2, seed=2)]))
    assert [node.op for node in parse_graph(str(graph)).nodes] == [node.op for node in graph.nodes]
