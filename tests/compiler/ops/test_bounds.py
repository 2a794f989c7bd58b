"""What keeps a hostile graph from overflowing generated code, or from stalling the compiler."""

import json

import pytest

from microkiln import MicrokilnError, compile, parse_graph
from microkiln.compiler.numerics.tolerance import arithmetic_of

STEP = "const %one: int32[] = [1]\n%j: int32[] = ADD(%i, %one)"
HUGE_STEP = """
    %v: int32[1] = RESHAPE(%i) {"shape": [1]}
    %w: int32[1073741824] = TILE(%v) {"multiples": [1073741824]}
    %j: int32[] = SUM(%w) {"axes": [0]}"""
FAR_PADDING = """
    input %a: float32[1,1,1,1]
    const %b: float32[1] = [0]
    %y: float32[1,1,131073,1] = CONV_2D(%a, %a, %b) {"stride": [1, 32768], "padding": [0, 0, 0, 4294967296]}"""


def loop(body):
    """While its value is not 7."""
    condition = "input %i: int32[]\nconst %k: int32[] = [7]\n%c: bool[] = NOT_EQUAL(%i, %k)\noutput %c"
    return "WHILE(%i) " + json.dumps({"condition": condition, "body": f"input %i: int32[]\n{body}\noutput %j"})


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("input %y: int8[-1,-2]", "a negative size"),
        (FAR_PADDING, "its padding .* is above the limit of 32768"),
        (f"input %i: int32[]\n%y: int32[] = {loop(HUGE_STEP)}", "above the limit of 1 GiB"),
        ("const %y: int8[2] = " + "[" * 30_000, "line 1"),
    ],
    ids=["shape", "padding", "subgraph", "brackets"],
)
def test_refused(text, reason):
    with pytest.raises(MicrokilnError, match=reason):
        parse_graph(f"{text}\noutput %y")


@pytest.mark.parametrize(
    ("body", "steps"),
    [(STEP, 7), ("%j: int32[] = DIV(%i, %i)", None), (f"%j: int32[] = {loop(STEP)}", None)],
    ids=["counter", "division", "nested"],
)
def test_counting_steps_neither_fails_nor_enters_inner_loops(body, steps):
    (node,) = parse_graph(f"const %i: int32[] = [0]\n%y: int32[] = {loop(body)}\noutput %y").nodes
    assert node.op.steps(node) == steps


def test_a_self_test_does_not_wait_for_loops_within_loops():
    graph = parse_graph(f"input %i: int32[]\n%y: int32[] = {loop(f'%j: int32[] = {loop(STEP)}')}\noutput %y")
    assert "were not compared" in compile(graph, "host").files["firmware/main.c"]


def test_a_quantised_detector_ends_in_floats():
    scales = dict.fromkeys(("y_scale", "x_scale", "h_scale", "w_scale", "nms_score_threshold", "nms_iou_threshold"), 1)
    outputs = "%a: float32[1,1,4], %b: float32[1,1], %c: float32[1,1], %d: float32[1]"
    attributes = json.dumps({"max_detections": 1, "num_classes": 4, **scales})
    graph = parse_graph(f"""
        input %x: uint8[1,1,4] q(0.5, 0)
        const %anchors: uint8[1,4] q(0.5, 0) = [1, 1, 1, 1]
        {outputs} = TFLite_Detection_PostProcess(%x, %x, %anchors) {attributes}
        output %a
    """)
    assert arithmetic_of(graph) == "float"
