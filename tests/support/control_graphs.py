"""Puts a graph inside IF and WHILE."""

import json

import numpy as np

from microkiln import parse_graph


def repeated_in_a_branch(body, kind):
    """If `go` is set, runs `body` `count` times, but at most three, so that random samples stay quick.

    `body` is the text of nodes that make %y from %x, which both have the type `kind`.
    """
    ports = f"input %count: int32[1]\ninput %x: {kind}\n"
    loop = {
        "condition": f"{ports}const %zero: int32[1] = [0]\n%more: bool[1] = GREATER(%count, %zero)\noutput %more",
        "body": f"{ports}{body}\nconst %one: int32[1] = [1]\n%left: int32[1] = SUB(%count, %one)\n"
        "output %left\noutput %y",
    }
    branch = {
        "then": f"{ports}%left: int32[1], %y: {kind} = WHILE(%count, %x) {json.dumps(loop)}\noutput %y",
        "otherwise": f"{ports}output %x",
    }
    return parse_graph(f"""
        input %go: bool[1]
        {ports}
        const %most: int32[1] = [3]
        %few: int32[1] = MINIMUM(%count, %most) @0:MINIMUM
        %y: {kind} = IF(%go, %few, %x) {json.dumps(branch)} @1:IF
        output %y
    """)


def samples_for(graph):
    """They take both branches, and loop from zero to three times."""
    kind = graph.inputs[-1].tensor.type
    values = np.random.default_rng(0).integers(-20, 20, (4, *kind.shape)).astype(kind.dtype)
    return [np.array([[1], [0], [1], [1]], bool), np.array([[1], [2], [0], [3]], np.int32), values]
