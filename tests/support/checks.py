"""Runs a graph's generated code, and compares it with the reference."""

import numpy as np

from microkiln.boards import find_board
from microkiln.boards.flags import DEFAULT_FLAGS
from microkiln.compiler.backends import backends_for
from microkiln.compiler.pipeline import compile_graph
from microkiln.compiler.reference import Reference
from microkiln.simulator.building.toolchain import Toolchain
from microkiln.workflows.execution.simulate import simulate
from tests.support.random_graphs import hard_inputs

STRICT_FLAGS = (*DEFAULT_FLAGS, "-pedantic", "-Werror")


def assert_matches_reference(
    graph, board, *, toolchain="zig", flags=STRICT_FLAGS, target=None, engine=None, inputs=None
):
    board, inputs = find_board(board), inputs or hard_inputs(graph)
    program = compile_graph(graph, board, backends_for(board, target))
    simulation = simulate(program, inputs, Toolchain(toolchain, board, flags), engine=engine)
    reference = Reference(graph)
    for sample in range(len(inputs[0])):
        expected = reference.evaluate([array[sample] for array in inputs])
        for port, found, wanted in zip(graph.outputs, simulation.outputs, expected, strict=True):
            node = graph.producers.get(port.tensor)
            context = node and f"{port.name}: {node.op} of {[str(tensor.type) for tensor in node.inputs]}"
            np.testing.assert_array_equal(found[sample], wanted, err_msg=f"sample {sample}, {context}")
    assert all(profile.stack_bytes <= program.stack_bytes for profile in simulation.profiles)
    return program


def assert_some_channels_of(found, whole, context=""):
    """`found` is `whole`, less any channels that were removed as dead."""
    assert found.shape[:-1] == whole.shape[:-1], context
    remaining = iter(np.moveaxis(whole, -1, 0))
    for index, channel in enumerate(np.moveaxis(found, -1, 0)):
        assert any(np.array_equal(channel, other) for other in remaining), f"channel {index} {context}"
