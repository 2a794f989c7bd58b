"""Valid graphs at the edges of what the passes take. Each must come through with the same results."""

import pytest

from microkiln import PassCheckingInstrument, PassContext, parse_graph
from microkiln.compiler.passes import fold_constants, optimize

BORDER = '{"before": [0, 1, 1, 0], "after": [0, 0, 0, 0], "value": 0}'
CASES = {
    "a transpose that relabels its scale": """
        input %a: int8[2,3] q(0.5, 0)
        %b: int16[2,3] q(0.25, 0) = QUANTIZE(%a)
        %y: int16[3,2] q(0.5, 0) = TRANSPOSE(%b) {"order": [1, 0]}""",
    "a tile too tall for a resize": """
        input %a: int8[1,20000,1,1]
        %b: int8[20000,1] = RESHAPE(%a) {"shape": [20000, 1]}
        %c: int8[20000,2] = TILE(%b) {"multiples": [1, 2]}
        %y: int8[1,40000,1,1] = RESHAPE(%c) {"shape": [1, 40000, 1, 1]}""",
    "a matrix with a scale that no dense layer takes": """
        input %a: float32[1,2]
        const %w: int8[2,1] q(-1, 0) = [1, 2]
        %y: float32[1,1] = BATCH_MATMUL(%a, %w)""",
    "a pad that gives its input a scale": f"""
        input %a: int8[1,2,2,1]
        %b: int8[1,3,3,1] q(0.5, 0) = PAD(%a) {BORDER}
        %y: int8[1,2,2,1] q(0.5, 0) = MAX_POOL_2D(%b) {{"size": [2, 2]}}""",
    "a pad that is the weights too": f"""
        input %a: float32[1,2,2,1]
        const %bias: float32[1] = [0]
        %b: float32[1,3,3,1] = PAD(%a) {BORDER}
        %y: float32[1,1,1,1] = CONV_2D(%b, %b, %bias)""",
    "a constant division by zero": """
        const %zero: int32[1] = [0]
        %y: int32[1] = DIV(%zero, %zero)""",
    "results that are not numbers": """
        input %a: float32[16]
        %y: float32[16] = LOG(%a)""",
}


@pytest.mark.parametrize("case", CASES)
def test_the_results_stay(case):
    graph = parse_graph(f"{CASES[case]}\noutput %y")
    with PassContext(instruments=[PassCheckingInstrument()]):
        assert optimize(graph).outputs[0].tensor.type == graph.outputs[0].tensor.type


def test_a_chain_of_small_steps_cannot_make_a_huge_constant():
    tiles = (f'%t{n + 1}: int8[{4 ** (n + 1)}] = TILE(%t{n}) {{"multiples": [4]}}' for n in range(15))
    graph = fold_constants(parse_graph("\n".join(["const %t0: int8[1] = [1]", *tiles, "output %t15"])))
    assert graph.nodes[0].inputs[0].values.nbytes == 2**24


def test_a_constant_that_is_slow_to_compute_is_left():
    graph = parse_graph("""
        const %a: float32[1,1,1,1] = [1]
        %y: float32[1,2,2,1] = MAX_POOL_2D(%a) {"size": [20000, 20000], "padding": [10000, 10000, 10000, 10000]}
        output %y
    """)
    assert len(fold_constants(graph).nodes) == 1
