"""The interface to another runtime."""

import importlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from microkiln.compiler.frontends import ModelSource
from microkiln.compiler.ir.graph import Graph, Node
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.compiler.numerics.rounding_error import hybrid_error, is_hybrid
from microkiln.compiler.ops.convolution import Weighted
from microkiln.errors import Refusal


class Runtime(ABC):
    """Runs a model's file as `Reference` runs its graph."""

    name: ClassVar[str]
    package: ClassVar[str]
    module: ClassVar[str]
    suffix: ClassVar[str]  # the ending of the files that it runs

    def __init__(self, model: ModelSource, graph: Graph) -> None:
        try:
            self._module: Any = importlib.import_module(self.module)
        except ImportError:
            raise Refusal("missing-tool", f"--reference {self.name} needs `pip install {self.package}`") from None
        if isinstance(model, Graph):
            raise Refusal("usage", f"{self.name} needs the model's file, not a loaded graph")
        self._graph, self._model = graph, model
        self._content = Path(model).read_bytes() if isinstance(model, str | os.PathLike) else bytes(model)
        if (self._content[4:8] == b"TFL3") != (self.suffix == ".tflite"):
            raise Refusal("usage", f"{self.name} runs only {self.suffix} files, which {graph.name} is not")
        self.reset()

    def reset(self) -> None:
        with self._refusing():
            self._session = self._open()

    def evaluate(self, inputs: Sequence[Array]) -> list[Array]:
        with self._refusing():
            found = self._invoke([np.array(each) for each in inputs])
            for index, (port, values) in enumerate(zip(self._graph.outputs, found, strict=True)):
                if not suits(values, port.tensor):
                    raise ValueError(
                        f"its output {index} is {values.dtype}{list(values.shape)}, not {port.tensor.type}"
                    )
        return [values.reshape(port.tensor.shape) for port, values in zip(self._graph.outputs, found, strict=True)]

    def leeway(self, node: Node, values: Sequence[Array]) -> Array | float:
        """How far the runtime's own rounding may take a node's output from the reference's, for the same inputs."""
        return hybrid_error(node, values) if isinstance(node.op, Weighted) and is_hybrid(node) else 0

    @abstractmethod
    def tensors(self) -> dict[Tensor, Array]:
        """The values from the last evaluation, for those of the graph's tensors that the runtime has."""

    @abstractmethod
    def _open(self) -> Any: ...

    @abstractmethod
    def _invoke(self, inputs: Sequence[Array]) -> list[Array]: ...

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each runtime raises exceptions of its own
            raise Refusal("reference-failed", f"{self.name} cannot run {self._graph.name}: {error}") from None


def suits(values: Array, tensor: Tensor) -> bool:
    return values.dtype.name == tensor.type.dtype and values.size == tensor.type.size
