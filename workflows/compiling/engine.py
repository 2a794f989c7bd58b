"""The compile engine: the cache of kernels, and ways to use it without making a project."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from microkiln.boards import Board, find_board
from microkiln.compiler.frontends import ModelSource, load
from microkiln.compiler.interface.kernel import Kernel
from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.lowering.cache import KernelCache
from microkiln.compiler.pipeline import compile_graph
from microkiln.errors import Refusal
from microkiln.simulator.building.toolchain import Toolchain
from microkiln.workflows.compiling.models import chosen_backends, compile_program
from microkiln.workflows.execution.simulate import load_on_host
from microkiln.workflows.samples import read_samples


class CompileEngine(KernelCache):
    @staticmethod
    @cache
    def get() -> "CompileEngine":
        """The engine that `compile` and `run` use."""
        return CompileEngine()

    def lower(self, model: ModelSource, target: str | None = None, board: str | Board = "host") -> list[Kernel]:
        """The kernel of each layer that has code."""
        found = find_board(board)
        program = compile_graph(load(model), found, chosen_backends(found, {"target": target}), cache=self)
        return [layer.kernel for layer in program.layers if layer.kernel]

    def jit(self, model: ModelSource, target: str | None = None) -> Callable[..., Array | tuple[Array, ...]]:
        """Builds for the host. The result takes an array per input, and returns the output, or a tuple of several.

        Given a leading axis of samples, it returns one too.
        """
        graph, host = load(model), find_board("host")
        exchange = load_on_host(compile_program(graph, host, self, {"target": target}), Toolchain("zig", host))

        def call(*inputs: ArrayLike) -> Array | tuple[Array, ...]:
            if len(inputs) != len(graph.inputs):
                raise Refusal("bad-samples", f"{graph.name} takes {len(graph.inputs)} inputs, not {len(inputs)}")
            arrays = read_samples(inputs, graph.inputs, "input")
            is_one = not arrays or (len(arrays[0]) == 1 and np.ndim(inputs[0]) < arrays[0].ndim)
            outputs = tuple(array[0] if is_one else array for array in exchange(arrays).outputs)
            return outputs[0] if len(outputs) == 1 else outputs

        return call
