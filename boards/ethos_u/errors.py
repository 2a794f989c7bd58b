"""The ways in which the NPU model gives up."""

from collections.abc import Iterator
from contextlib import contextmanager

from microkiln.boards.device import BusFault
from microkiln.errors import CheckFailed, MicrokilnError, Refusal

CORRUPT_STREAM = "npu-stream"
CORRUPT_WEIGHTS = "npu-weights"
UNMODELLED = "npu-unmodelled"


def corrupt_stream(problem: str) -> CheckFailed:
    return CheckFailed(CORRUPT_STREAM, f"corrupt command stream: {problem}")


def corrupt_weights(problem: str) -> CheckFailed:
    return CheckFailed(CORRUPT_WEIGHTS, f"corrupt weights: {problem}")


def bus_fault(problem: str) -> BusFault:
    return BusFault("bus-fault", problem)


def unmodelled(feature: str) -> Refusal:
    return Refusal(UNMODELLED, f"the NPU model does not cover {feature}")


@contextmanager
def at_command(offset: int) -> Iterator[None]:
    """Adds the command's place in the stream to any error."""
    try:
        yield
    except MicrokilnError as error:
        raise type(error)(error.code, f"NPU command at {offset:#06x}: {error.message}") from None
