"""The C that takes a matrix product along the rows of a convolution: through a strip, or straight from the input."""

from dataclasses import dataclass, replace

from microkiln.compiler.backends.shared.arm.im2col import ColumnBuffer
from microkiln.compiler.backends.shared.windows import in_bytes, joins_rows, padding_row, windowed_kernel
from microkiln.compiler.interface.kernel import Function, Kernel
from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.ops.window import Window
from microkiln.templates import Template


@dataclass(frozen=True)
class Spacing:
    """In bytes, from one pixel to the next."""

    input: int
    output: int


@dataclass(frozen=True)
class MatrixProduct:
    function: Function  # of (input, stream, output, pixels)
    stream: Array
    pixels: int  # that it takes at once
    stack_words: int = 0  # beyond a plain frame


@dataclass(frozen=True)
class _Direct(Template):
    path = "kernels/arm_dsp/direct.c.j2"
    window: Window
    pixel_bytes: int
    joins_rows: bool
    multiply: Function


@dataclass(frozen=True)
class _Convolution(Template):
    path = "kernels/arm_dsp/convolution.c.j2"
    window: Window
    pixel_bytes: int
    strip: ColumnBuffer
    batch: int
    gather: Function
    multiply: Function


def direct(window: Window, dtype: str, pixel_bytes: int, product: MatrixProduct) -> Kernel:
    """`pixel_bytes` is from one output pixel to the next."""
    window = in_bytes(window, dtype)
    entry = Function.of("dense", _Direct(window, pixel_bytes, joins_rows(window), product.function))
    kernel = windowed_kernel(entry, window, product.stream, padding_row(window, 0), pointers=product.stack_words)
    return replace(kernel, pixels=product.pixels if joins_rows(window) else 1)


def through(strip: ColumnBuffer, zero_point: int, batch: int, pixel_bytes: int, product: MatrixProduct) -> Kernel:
    window = in_bytes(strip.window, strip.dtype)
    template = _Convolution(window, pixel_bytes, strip, batch, strip.gather(zero_point), product.function)
    entry, padding = Function.of("convolution", template), padding_row(window, zero_point)
    kernel = windowed_kernel(entry, window, product.stream, padding, pointers=product.stack_words)
    return replace(kernel, scratch_bytes=strip.bytes_for(batch), pixels=1 if strip.shared else product.pixels)
