"""The geometry of a window that slides over an NHWC tensor."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from microkiln.compiler.ir.tensor import Array, Shape
from microkiln.compiler.ops.checks import require

Pair = tuple[int, int]  # rows, columns
Padding = tuple[int, int, int, int]  # top, bottom, left, right

# Keeps every coordinate that generated code computes far inside 32 bits.
MAX_STEP = 2**15


@dataclass(frozen=True)
class Axis:
    """The window along the rows or along the columns."""

    size: int
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def extent(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def outputs(self) -> int:
        return (self.before + self.size + self.after - self.extent) // self.stride + 1

    @property
    def is_padded(self) -> bool:
        """Whether any window reaches outside the input."""
        return self.before > 0 or self.position(self.outputs - 1, self.taps - 1) >= self.size

    def position(self, output: int, tap: int) -> int:
        return output * self.stride - self.before + tap * self.dilation

    def taps_inside(self, output: int) -> range:
        start = self.position(output, 0)
        return range(max(0, -(start // self.dilation)), min(self.taps, -((start - self.size) // self.dilation)))

    def same_padding(self) -> Pair:
        """TensorFlow's SAME: as many outputs as strides fit, with the odd element after."""
        total = max(0, (self.size - 1) // self.stride * self.stride + self.extent - self.size)
        return total // 2, total - total // 2


@dataclass(frozen=True)
class Window:
    batches: int
    rows: Axis
    columns: Axis
    depth: int

    @classmethod
    def over(cls, shape: Shape, taps: Pair, stride: Pair, dilation: Pair, padding: Padding) -> "Window":
        require(len(shape) == 4, f"its input {list(shape)} does not have 4 dimensions")
        for what, pair in (("window", taps), ("stride", stride), ("dilation", dilation)):
            require(all(1 <= n <= MAX_STEP for n in pair), f"its {what} {list(pair)} is outside 1 to {MAX_STEP}")
        require(min(padding) >= 0, f"its padding {list(padding)} is negative")
        require(max(padding) <= MAX_STEP, f"its padding {list(padding)} is above the limit of {MAX_STEP}")
        rows = Axis(shape[1], taps[0], stride[0], dilation[0], *padding[:2])
        columns = Axis(shape[2], taps[1], stride[1], dilation[1], *padding[2:])
        return cls(shape[0], rows, columns, shape[3])

    @property
    def output_rows(self) -> int:
        return self.batches * self.rows.outputs

    def output_shape(self, channels: int) -> Shape:
        require(
            self.rows.outputs > 0 and self.columns.outputs > 0,
            f"its {self.rows.extent}x{self.columns.extent} window does not fit "
            f"its {self.rows.size}x{self.columns.size} input",
        )
        return self.batches, self.rows.outputs, self.columns.outputs, channels

    def __str__(self) -> str:
        rows, columns = self.rows, self.columns
        text = f"{rows.taps}x{columns.taps} window over {rows.size}x{columns.size}x{self.depth}"
        text += f", stride {rows.stride}x{columns.stride}" if rows.stride * columns.stride > 1 else ""
        return text + (f", dilation {rows.dilation}x{columns.dilation}" if rows.dilation * columns.dilation > 1 else "")

    def taps(self, values: Array, fill: float) -> Iterator[tuple[int, int, Array]]:
        """For each tap that ever touches the input: its row, its column, and what it sees at every output."""
        framed = np.pad(values, ((0, 0), (0, 1), (0, 1), (0, 0)), constant_values=fill)
        columns = list(_positions(self.columns))
        for row, ys in _positions(self.rows):
            seen = framed[:, ys]
            for column, xs in columns:
                yield row, column, seen[:, :, xs]


def _positions(axis: Axis) -> Iterator[tuple[int, Array]]:
    """Each tap's input positions, with `size` standing for all that are outside."""
    for tap in range(axis.taps):
        positions = axis.position(0, tap) + np.arange(axis.outputs) * axis.stride
        inside = (positions >= 0) & (positions < axis.size)
        if inside.any():
            yield tap, np.where(inside, positions, axis.size)
