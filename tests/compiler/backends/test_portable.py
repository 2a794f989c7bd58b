"""The portable kernel of every operator in every type against the reference."""

import numpy as np
import pytest

import microkiln
from microkiln.compiler.frontends.text import parse_graph
from tests.compiler.backends.test_kernels import SEEDS
from tests.compiler.backends.test_rings import PortableC, ring_backend
from tests.support.checks import STRICT_FLAGS, assert_matches_reference
from tests.support.environment import ARM_TOOLCHAINS, needs_qemu
from tests.support.random_files import FORMS, TYPES, file_of, random_file_nodes, typed_inputs

TRAPPING = (*STRICT_FLAGS, "-O0", "-fsanitize=undefined", "-fsanitize-trap=undefined")


def run(forms, count, seed, board, **options):
    graph = microkiln.load(file_of([node for form in forms for node in random_file_nodes(*form, count, seed)]))
    return assert_matches_reference(graph, board, inputs=typed_inputs(graph), **options)


@pytest.mark.parametrize("seed", SEEDS[::2])
@pytest.mark.parametrize("kind", TYPES)
def test_random_layers(kind, seed):
    run([(kind, dtype) for dtype in TYPES[kind]], 36 // len(TYPES[kind]), seed, "host", flags=TRAPPING)


@pytest.mark.parametrize("toolchain", ARM_TOOLCHAINS)
def test_what_the_dsp_kernels_do_not_compute_falls_back(toolchain):
    program = run(FORMS, 1, 100, "mps2-an386", toolchain=toolchain)
    assert {"arm-dsp", "c"} <= {layer.target for layer in program.layers}
    reasons = {refusal.reason for layer in program.layers for refusal in layer.region.refusals}
    assert "it is int16, not int8" in reasons


@pytest.mark.parametrize("toolchain", ARM_TOOLCHAINS)
def test_float_edges_without_a_floating_point_unit(toolchain):
    program = run([("quantize", "int8"), ("dequantize", "int16")], 12, 0, "generic-m0plus", toolchain=toolchain)
    assert "float32" in {port.tensor.type.dtype for port in program.graph.inputs}


def test_rows_through_rings():
    kinds = ["depthwise", "pool", "transpose_conv", "mul", "relu", "mean", "resize"]
    kinds += ["pad", "concatenation", "slice", "strided_slice", "split"]
    name = ring_backend(PortableC, 2)
    program = run([(kind, "int16") for kind in kinds], 10, 200, "host", target=name, flags=TRAPPING)
    assert {layer.target for layer in program.steps} == {name}


@pytest.mark.parametrize("board", ["host", "mps2-an386"])
def test_quantize_saturates_any_float(board):
    graph = parse_graph("graph edge\ninput %x: float32[8]\n%y: int8[8] q(0.5, 3) = QUANTIZE(%x)\noutput %y")
    values = np.float32([[np.nan, -np.inf, -3e38, np.inf, 3e38, 0.25, -0.25, np.nextafter(np.float32(0.25), 0)]])
    result = microkiln.run(graph, board, values)
    assert result.match
    assert result.outputs[0].tolist() == [[-128, -128, -128, 127, 127, 4, 2, 3]]


def test_long_copies_stay_within_the_stated_stack():
    """Unrolled whole, each of their many offsets would take a place on the stack of a Cortex-M0+."""
    lines = [f"input %x{n}: int8[1,3,1,448] q(0.5, 0)" for n in range(8)]
    operands = ", ".join(f"%x{n}" for n in range(8))
    lines += [f'%y: int8[1,3,1,3584] q(0.5, 0) = CONCATENATION({operands}) {{"axis": 3}}', "output %y"]
    assert_matches_reference(parse_graph("\n".join(lines)), "generic-m0plus")


@needs_qemu
def test_a_long_copy_that_is_repeated_stays_within_the_stated_stack_with_helium():
    graph = parse_graph("""
        input %x: float32[216]
        %y: float32[432] = TILE(%x) {"multiples": [2]}
        output %y
    """)
    assert_matches_reference(graph, "mps3-an547")
