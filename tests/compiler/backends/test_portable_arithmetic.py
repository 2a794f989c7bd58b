"""The portable kernels of `random_arithmetic` against the reference, and the mathematics that they bring."""

from dataclasses import replace

import numpy as np
import pytest

from microkiln.boards import find_board
from microkiln.compiler.backends import backends_for
from microkiln.compiler.frontends.text import parse_graph
from microkiln.compiler.interface.cost import Goal
from microkiln.compiler.pipeline import compile_graph
from microkiln.compiler.reference import evaluate
from microkiln.errors import CheckFailed
from microkiln.simulator.building.toolchain import Toolchain
from microkiln.workflows.execution.simulate import simulate
from tests.compiler.backends.test_kernels import SEEDS
from tests.compiler.backends.test_portable import TRAPPING
from tests.compiler.backends.test_rings import PortableC, ring_backend
from tests.support.checks import STRICT_FLAGS
from tests.support.environment import needs_arm_gcc
from tests.support.random_arithmetic import FORMS, arithmetic_graph, assert_close

GCC = pytest.param("mps2-an386", "gcc", marks=needs_arm_gcc)


def run(graph, inputs, board="host", toolchain="zig", flags=TRAPPING, target="c", optimize="balanced"):
    """The program, and each output's node, values and expected values for each sample."""
    board = find_board(board)
    program = compile_graph(graph, board, backends_for(board, target), goal=Goal(optimize=optimize))
    simulation = simulate(program, inputs, Toolchain(toolchain, board, flags))
    assert all(profile.stack_bytes <= program.stack_bytes for profile in simulation.profiles)
    return program, [
        (graph.producers[port.tensor], np.asarray(found[sample]), wanted)
        for sample, given in enumerate(zip(*inputs, strict=True))
        for port, found, wanted in zip(graph.outputs, simulation.outputs, evaluate(graph, given), strict=True)
    ]


def check(*arguments, **options):
    program, results = run(*arguments, **options)
    for node, found, wanted in results:
        assert_close(found, wanted, f"{node.op} of {[str(tensor.type) for tensor in node.inputs]}", 2e-5)
    return program


@pytest.mark.parametrize("seed", SEEDS[::2])
@pytest.mark.parametrize("part", range(4))
def test_random_layers(part, seed):
    check(*arithmetic_graph(FORMS[part::4], 3, seed))


@pytest.mark.parametrize(("board", "toolchain"), [("generic-m0plus", "zig"), GCC])
def test_on_microcontrollers(board, toolchain):
    """Without optimisation they take the most stack."""
    flags = (*STRICT_FLAGS, "-O0") if toolchain == "gcc" else STRICT_FLAGS
    check(*arithmetic_graph(FORMS[toolchain == "gcc" :: 4], 1, 100), board, toolchain, flags)


def test_rows_through_rings_with_one_sum_at_a_time():
    graph, inputs = arithmetic_graph([form for form in FORMS if form[1] == "float32"], 1, 200)
    can_fail = {layer.output for layer in compile_graph(graph, find_board("host")).layers if layer.can_fail}
    graph = replace(graph, outputs=tuple(port for port in graph.outputs if port.tensor not in can_fail))
    check(graph, inputs, target=ring_backend(PortableC, 2), optimize="flash")


def floats_of_every_size(count):
    generator, edges = (
        np.random.default_rng(0),
        [0, 1, 2, 3, 0.5, 2.5, 33, 88.7, 103, 1e-45, 1e-38, 3e38, np.inf, np.nan],
    )
    patterns = generator.integers(2**32, size=count, dtype=np.uint32).view(np.float32)
    ordinary = generator.standard_normal(count) * generator.choice([0.1, 1, 10, 50], count)
    return np.concatenate([np.float32([*edges, *np.negative(edges)]), patterns, np.float32(ordinary)])


def graph_of_calls(names, *shapes, dtype="float32"):
    inputs = [f"input %x{n}: {dtype}{list(shape)}" for n, shape in enumerate(shapes)]
    operands, result = ", ".join(f"%x{n}" for n in range(len(shapes))), list(np.broadcast_shapes(*shapes))
    calls = [f"%{name}: {dtype}{result} = {name}({operands})\noutput %{name}" for name in names]
    return parse_graph("\n".join([*inputs, *calls]))


@pytest.mark.parametrize(("board", "toolchain"), [("host", "zig"), GCC])
def test_functions_of_floats_of_every_size(board, toolchain):
    """Each by its largest relative error, in units of 2^-23, or else by its least absolute one."""
    errors = dict.fromkeys(["SQRT", "RSQRT", "FLOOR", "CEIL", "ROUND", "ABS", "NEG"], 0)
    errors |= {"EXP": 2, "LOG": 2, "SIN": 3, "COS": 3, "TANH": 4, "LOGISTIC": 4, "ELU": 3}
    values = floats_of_every_size(20000 if board == "host" else 500)
    flags = TRAPPING if board == "host" else STRICT_FLAGS
    for node, found, wanted in run(graph_of_calls(errors, values.shape), [values[None]], board, toolchain, flags)[1]:
        error = errors[node.op.name]
        least = {"LOGISTIC": 2**-126, "SIN": 1e-11, "COS": 1e-11}.get(node.op.name, error * 2**-149)
        np.testing.assert_allclose(found, wanted, error * 2**-23, least, err_msg=node.op.name)


def test_functions_of_two_floats_of_every_size():
    values, errors = (
        floats_of_every_size(60),
        {"POW": 2e-5, "FLOOR_MOD": 0, "FLOOR_DIV": 2**-23, "DIV": 0, "MAXIMUM": 0},
    )
    graph = graph_of_calls(errors, (len(values), 1), values.shape)
    for node, found, wanted in run(graph, [values[None, :, None], values[None]])[1]:
        error = errors[node.op.name]
        np.testing.assert_allclose(found, wanted, error, error and 2**-126, err_msg=node.op.name)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integers_wrap_around_and_never_trap(dtype):
    limits = np.iinfo(dtype)
    values = np.array([[limits.min, limits.min + 1, -7, -1, 1, 2, 7, limits.max]], dtype)
    graph = graph_of_calls(["ADD", "SUB", "MUL", "DIV", "FLOOR_DIV", "FLOOR_MOD"], (8, 1), (8,), dtype=dtype)
    check(graph, [values[:, :, None], values])


def test_casts_saturate_and_every_half_widens():
    values, types = floats_of_every_size(300), ["int8", "uint8", "int16", "int32", "uint32", "int64", "bool"]
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    lines = [f"input %x: float32[{len(values)}]", f"input %h: float16[{2**16}]"]
    lines += [f"%{name}: {name}[{len(values)}] = CAST(%x)\noutput %{name}" for name in types]
    lines += [f"%wide: float32[{2**16}] = DEQUANTIZE(%h)\noutput %wide"]
    results = run(parse_graph("\n".join(lines)), [values[None], halves[None]])[1]
    for _, found, wanted in results:
        np.testing.assert_array_equal(found, wanted)
    assert results[0][1][[5, 11, 12, 13, 19, 25]].tolist() == [2, 127, 127, 0, -2, -128]


@pytest.mark.parametrize(
    ("name", "type_", "bad"),
    [
        ("DIV", "int32[2]", 0),
        ("DIV", "int8[2] q(0.5, 1)", 1),
        ("FLOOR_MOD", "int64[2]", 0),
        ("POW", "int32[2]", -1),
        ("RSQRT", "int8[2] q(0.5, 3)", 2),
        ("SQRT", "int16[2] q(0.5, 0)", -1),
    ],
)
def test_a_value_without_a_result_ends_the_run(name, type_, bad):
    operands = "%x" if name.endswith("SQRT") else "%x, %x"
    graph = parse_graph(f"input %x: {type_}\n%y: {type_} = {name}({operands})\noutput %y")
    inputs, board = [np.array([[5, bad]], graph.inputs[0].tensor.type.dtype)], find_board("host")
    with pytest.raises(CheckFailed, match="MICROKILN_E_DATA"):
        simulate(compile_graph(graph, board), inputs, Toolchain("zig", board, TRAPPING))
    with pytest.raises(CheckFailed, match=name):
        evaluate(graph, [inputs[0][0]])


@pytest.mark.parametrize(("board", "backend"), [("host", "c"), ("mps2-an386", "arm-dsp")])
def test_a_web_between_8_bit_tensors_is_one_table(board, backend):
    graph = parse_graph("""
        input %x: int8[256] q(0.05, -3)
        const %three: int8[1] q(0.03, 0) = [100]
        %real: float32[256] = DEQUANTIZE(%x)
        %sine: float32[256] = SIN(%real)
        %product: float32[256] = MUL(%real, %sine)
        %island: uint8[256] q(0.04, 120) = QUANTIZE(%product)
        %shifted: int8[256] q(0.06, -50) = ADD(%x, %three)
        %gate: int8[256] q(0.00390625, -128) = LOGISTIC(%shifted)
        %swish: int8[256] q(0.04, -120) = MUL(%shifted, %gate)
        output %island
        output %shifted
        output %swish
    """)
    program = check(graph, [np.arange(-128, 128, dtype=np.int8)[None]], board, flags=STRICT_FLAGS, target=None)
    assert sorted(layer.name for layer in program.layers) == ["ADD", "DEQUANTIZE+SIN+MUL+QUANTIZE", "LOGISTIC+MUL"]
    assert {layer.region.pattern for layer in program.layers} == {f"{backend}.table"}


def test_hybrid_weights_stay_int8():
    graph, _ = arithmetic_graph([("hybrid convolution", "float32"), ("hybrid dense", "float32")], 2, 0)
    for layer in compile_graph(graph, find_board("host")).layers:
        assert layer.kernel.constants["weights"].dtype == np.int8
