"""Pictures as a model's input."""

import io
import struct
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np

from microkiln.compiler.ir.tensor import Array, Shape

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
_FORMATS = "PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM"
_MAX_BYTES, _MAX_PIXELS = 2**28, 2**26
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def read_pixels(path: Path, shape: Shape, note: Callable[[str], None]) -> Array:
    """From 0 to 255, in that shape, which has its channels last or else first."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    height, width, channels, channels_first = _geometry(shape)
    if path.stat().st_size > _MAX_BYTES:
        raise ValueError("it is larger than the limit of 256 MiB")
    content = io.BytesIO(path.read_bytes())  # a file would make room for any length that a chunk claims
    try:
        # Pillow knows many more formats, and has other programs open some. Its warnings are about metadata and size.
        with warnings.catch_warnings(action="ignore"), Image.open(content, formats=_FORMATS) as stored:
            if stored.width * stored.height > _MAX_PIXELS:
                raise Image.DecompressionBombError
            image = ImageOps.exif_transpose(stored)
    except Image.DecompressionBombError:
        raise ValueError(f"it has more pixels than the limit of {_MAX_PIXELS:,}") from None
    except (UnidentifiedImageError, SyntaxError, struct.error, LookupError, AttributeError):
        raise ValueError("not an image that can be read") from None
    if image.mode.startswith("I"):  # converting 16 bits would clip them
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if channels == 1 and image.mode not in ("1", "L", "LA"):
        note("Colour images were made grey.")
    image = image.convert(_MODES[channels])
    if image.size != (width, height):
        note(f"Images were resized to {width}x{height} pixels (bilinear, with no cropping).")
        image = image.resize((width, height), Image.Resampling.BILINEAR)
    pixels = np.asarray(image).reshape(height, width, channels)
    return (pixels.transpose(2, 0, 1) if channels_first else pixels).reshape(shape)


def _geometry(shape: Shape) -> tuple[int, int, int, bool]:
    match shape:
        case (1, height, width, channels) if channels in _MODES:
            return height, width, channels, False
        case (1, channels, height, width) if channels in _MODES:
            return height, width, channels, True
        case (1, height, width) | (height, width) if height > 1:
            return height, width, 1, False
        case (height, width, channels) if channels in _MODES and height > 1:
            return height, width, channels, False
    raise ValueError(f"an image cannot fill the shape {list(shape)}; it needs a height, a width and 1, 3 or 4 channels")
