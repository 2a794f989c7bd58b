from inspect import cleandoc

import pytest

from microkiln.compiler.frontends.text import parse_graph
from microkiln.compiler.passes import fold_constants, merge_reshapes, remove_dead_nodes, single_channel_depthwise

CASES = {
    "chain of reshapes": (
        merge_reshapes,
        """
        input %x: int8[6]
        %a: int8[2,3] = RESHAPE(%x) {"shape": [2, 3]} @0:RESHAPE
        %b: int8[3,2] = RESHAPE(%a) {"shape": [3, 2]} @1:RESHAPE
        %c: int8[1,6] = RESHAPE(%b) {"shape": [1, 6]} @2:RESHAPE
        output %c
        """,
        """
        input %x: int8[6]
        %c: int8[1,6] = RESHAPE(%x) {"shape": [1, 6]} @0:RESHAPE @1:RESHAPE @2:RESHAPE
        output %c
        """,
    ),
    "reshape that is also an output": (
        merge_reshapes,
        """
        input %x: int8[6]
        %a: int8[2,3] = RESHAPE(%x) {"shape": [2, 3]}
        %b: int8[3,2] = RESHAPE(%a) {"shape": [3, 2]}
        output %a
        output %b
        """,
        None,
    ),
    "dead branch": (
        remove_dead_nodes,
        """
        input %x: int8[2] q(1.0, 0)
        %a: int8[2] q(1.0, 0) = ADD(%x, %x)
        %b: int8[2] q(1.0, 0) = ADD(%a, %x)
        %c: int8[2] q(2.0, 0) = ADD(%x, %x)
        output %c
        """,
        """
        input %x: int8[2] q(1.0, 0)
        %c: int8[2] q(2.0, 0) = ADD(%x, %x)
        output %c
        """,
    ),
    "constants": (
        fold_constants,
        """
        input %x: int8[2] q(1.0, 0)
        const %k: int8[2] q(1.0, 0) = [3, -4]
        %a: int8[2] q(1.0, 0) = ADD(%k, %k) @0:ADD
        %b: int8[2] q(1.0, 0) = ADD(%a, %k) @1:ADD
        %c: int8[2] q(1.0, 0) = ADD(%x, %b) @2:ADD
        output %c
        output %a
        """,
        """
        input %x: int8[2] q(1.0, 0)
        const %b: int8[2] q(1.0, 0) = [9, -12]
        %c: int8[2] q(1.0, 0) = ADD(%x, %b) @0:ADD @1:ADD @2:ADD
        output %c
        const %a: int8[2] q(1.0, 0) = [6, -8]
        output %a
        """,
    ),
    "depthwise over one channel": (
        single_channel_depthwise,
        """
        input %x: int8[1,1,2,1] q(1.0, 0)
        const %w: int8[1,1,2,2] q([1.0, 2.0], [0, 0], 3) = [1, 2, 3, 4]
        const %b: int32[2] = [0, 0]
        %y: int8[1,1,1,2] q(1.0, 0) = DEPTHWISE_CONV_2D(%x, %w, %b) {"activation": "relu"} @0:DEPTHWISE_CONV_2D
        output %y
        """,
        """
        input %x: int8[1,1,2,1] q(1.0, 0)
        const %w: int8[2,1,2,1] q([1.0, 2.0], [0, 0], 0) = [1, 3, 2, 4]
        const %b: int32[2] = [0, 0]
        %y: int8[1,1,1,2] q(1.0, 0) = CONV_2D(%x, %w, %b) {"activation": "relu"} @0:DEPTHWISE_CONV_2D
        output %y
        """,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_pass(case):
    step, before, after = CASES[case]
    assert str(step(parse_graph(before))) == f"graph model\n{cleandoc(after or before)}\n"
