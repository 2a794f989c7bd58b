"""What a machine does on either engine: it says where its firmware failed, and keeps the NPU's first problem."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from microkiln.boards import Board
from microkiln.errors import CheckFailed, MicrokilnError
from microkiln.simulator.ethos_u import MemoryRegion
from microkiln.simulator.image import Image


class _Located(CheckFailed):
    """A failure whose message already says where it happened."""


class BaseMachine(ABC):
    def __init__(self, board: Board, image: Image) -> None:
        self.board, self.image = board, image
        self.layer: str | None = None  # whoever follows the model's layers sets this, for messages
        self.checks: list[Callable[[], None]] = []  # run now and then, to end a run by raising
        self._npu_problem: MicrokilnError | None = None

    @property
    @abstractmethod
    def _pc(self) -> int:
        """The program counter. The core must have stopped."""

    def failure(self, code: str, what: str, address: int | None = None) -> CheckFailed:
        address = self._pc if address is None else address
        function = self.image.function_at(address) or "no known function"
        return _Located(code, f"{what}, at {address:#010x} in {function}" + (f", {self.layer}" if self.layer else ""))

    def _locate(self, failure: CheckFailed) -> CheckFailed:
        return failure if isinstance(failure, _Located) else self.failure(failure.code, failure.message)

    def _npu_bounds(self, buffers: Sequence[MemoryRegion]) -> list[MemoryRegion]:
        """The NPU may not leave the variable in which a region starts, nor any of `buffers`."""
        return [*buffers, *(MemoryRegion(span.start, len(span)) for span in self.image.variables.values())]

    def _on_npu_problem(self, problem: MicrokilnError) -> None:
        self._npu_problem = self._npu_problem or (problem.within(self.layer) if self.layer else problem)
