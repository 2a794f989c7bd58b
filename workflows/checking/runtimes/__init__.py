"""Other people's runtimes, as a second opinion. Each is used only where the user has installed it."""

from microkiln.workflows.checking.runtimes.base import Runtime
from microkiln.workflows.checking.runtimes.onnx import OnnxRuntime
from microkiln.workflows.checking.runtimes.tflite import LiteRt, Micro

__all__ = ["RUNTIMES", "Runtime"]

RUNTIMES: dict[str, type[Runtime]] = {kind.name: kind for kind in (Micro, LiteRt, OnnxRuntime)}
