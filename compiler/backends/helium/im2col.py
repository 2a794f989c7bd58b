"""The im2col step: it copies each window of the input into a *column* of contiguous bytes in scratch."""

import math
from dataclasses import dataclass

from microkiln.compiler.backends.helium.addressing import VECTOR, PointerWalk, covering
from microkiln.compiler.backends.shared.windows import inner_outputs
from microkiln.compiler.backends.shared.words import WORD
from microkiln.compiler.interface.kernel import Function
from microkiln.compiler.ops.window import Window
from microkiln.templates import Template

_MAX_PIECES = 96  # a window's row that takes more copies than this is not unrolled


@dataclass(frozen=True)
class _Inside(Template):
    path = "kernels/helium/gather.S.j2"
    rows: int
    row_bytes: int
    piece: int
    loads: PointerWalk
    stores: PointerWalk


@dataclass(frozen=True)
class _Clear(Template):
    path = "kernels/helium/gather_clear.S.j2"
    size: int
    value: int


@dataclass(frozen=True)
class _Part(Template):
    path = "kernels/helium/gather_part.S.j2"
    rows: int
    row_bytes: int


@dataclass(frozen=True)
class Im2col:
    depth: int  # the bytes of a column
    pitch: int
    inner: range  # the output pixels of a row that `inside` serves. For the others there are `clear` and `part`
    inside: Function
    clear: Function
    part: Function

    @classmethod
    def of(cls, window: Window, zero_point: int) -> "Im2col":
        """The window's depth is in bytes.

        Bytes are copied in pieces of 4, 8 or 16, so a short run also copies the bytes after it.
        """
        rows, columns, pixel = window.rows.taps, window.columns, window.depth
        row_bytes = columns.taps * pixel
        run = row_bytes if columns.dilation == 1 else pixel
        piece = next((size for size in (4, 8) if run <= size), VECTOR)
        targets = [start + offset for start in range(0, row_bytes, run) for offset in covering(run, piece)]
        sources = [target // run * columns.dilation * pixel + target % run for target in targets]
        depth = _whole_words(max(rows * row_bytes, VECTOR))
        pitch = _whole_words(max(depth, (rows - 1) * row_bytes + targets[-1] + piece))
        inner = inner_outputs(columns, extent=math.ceil((sources[-1] + piece) / pixel))
        walks = PointerWalk.over(sources, columns.stride * pixel), PointerWalk.over(targets, pitch)
        return cls(
            depth,
            pitch,
            inner if len(targets) <= _MAX_PIECES else range(0),
            Function.of("gather", _Inside(rows, row_bytes, piece, *walks)),
            Function.of("clear", _Clear(depth, zero_point)),
            Function.of("gather_part", _Part(rows, row_bytes)),
        )


def _whole_words(size: int) -> int:
    return size + -size % WORD
