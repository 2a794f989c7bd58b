"""The C side: the driver, and the function that hands it a command stream."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from microkiln.boards import Board
from microkiln.boards.ethos_u.commands import ALIGNMENT
from microkiln.boards.ethos_u.configs import NpuConfig
from microkiln.compiler.interface.kernel import COMMANDS, Function, Kernel, Layout, RowWalk
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.templates import Template

_INTERRUPT_STACK_BYTES = 192  # the frame with floating-point registers, and the handler's own


@dataclass(frozen=True)
class _Segment(Template):
    path = "kernels/ethos_u/segment.c.j2"
    config: NpuConfig
    command_bytes: int
    layout: Layout
    ports: tuple[int, ...]


@dataclass(frozen=True)
class _DriverHeader(Template):
    path = "kernels/ethos_u/microkiln_npu.h.j2"


@dataclass(frozen=True)
class _Driver(Template):
    path = "kernels/ethos_u/microkiln_npu.c.j2"
    board: Board


def driver_sources(board: Board) -> Mapping[str, str]:
    return {"microkiln_npu.h": _DriverHeader().render(), "microkiln_npu.c": _Driver(board).render()}


def stream_kernel(
    region: Region, data: Sequence[Tensor], board: Board, stream: bytes, constants: bytes, layout: Layout
) -> Kernel:
    """`data` are the region's inputs, in the layout's order."""
    assert board.npu
    ports = tuple(route.port for route in board.npu_routes)
    return Kernel(
        Function.of("segment", _Segment(board.npu.config, len(stream), layout, ports)),
        tuple(RowWalk.whole(tensor, region.inputs.index(tensor)) for tensor in data),
        rows=1,
        constants={COMMANDS: _words(stream), "weights": _words(constants)},
        constant_align=ALIGNMENT,
        stack_bytes=_INTERRUPT_STACK_BYTES,
        layout=layout,
    )


def _words(raw: bytes) -> Array:
    """The bytes as words. There is at least one, since C has no empty arrays."""
    return np.frombuffer(raw + bytes(-len(raw) % 4) or bytes(4), "<u4")
