"""Pictures as a model's input."""

import io
import struct
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from microkiln.compiler.ir.tensor import Array, Shape

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow opens these only through other programs, or can only identify them.
_LEFT_OUT = {"EPS", "IPTC", "WMF", "BUFR", "GRIB", "HDF5", "MPEG"}
_ONE_PICTURE = ("MPO", "PSD")  # their other frames are previews and layers
_MAX_BYTES, _MAX_PIXELS, _MAX_PIXELS_OF_ALL_PAGES = 2**28, 2**26, 2**30
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_SUBFILE_TYPE, _BITS, _PHOTOMETRIC, _SAMPLE_FORMAT = 254, 258, 262, 339  # TIFF's tags
_PREVIEW_OR_MASK = 0b101
_DAMAGE = SyntaxError, struct.error, LookupError, AttributeError, AssertionError, RuntimeError, ZeroDivisionError


@cache
def suffixes() -> frozenset[str]:
    from PIL import Image

    return frozenset(suffix for suffix, form in Image.registered_extensions().items() if form in {*_formats(), "MPO"})


@cache
def _formats() -> list[str]:
    from PIL import Image

    Image.init()
    return [form for form in Image.ID if form not in _LEFT_OUT]


class Pictures:
    """Fits pictures to a shape, which has its channels last or else first."""

    def __init__(self, shape: Shape, note: Callable[[str], None]) -> None:
        self._shape, self._note = shape, note
        # For float and 32-bit images, the value taken for white and the file that decided it.
        self._whites: dict[str, tuple[int, Path]] = {}

    def read(self, path: Path) -> Iterator[Array]:
        """Yields each page's pixels, as values from 0 to 255."""
        from PIL import Image, ImageOps, UnidentifiedImageError

        height, width, channels, channels_first = _geometry(self._shape)
        try:
            for page in _pages(path):
                with warnings.catch_warnings(action="ignore"):
                    image = ImageOps.exif_transpose(page)
                is_deep = image.mode[0] in "IF"
                image = self._deep(image, page, path) if is_deep else self._in_channels(image, channels)
                if image.size != (width, height):
                    self._note(f"Images were resized to {width}x{height} pixels (bilinear, with no cropping).")
                    image = image.resize((width, height), Image.Resampling.BILINEAR)
                pixels = np.full((height, width, channels), 255.0)
                pixels[..., : 3 if is_deep else 4] = np.asarray(image).reshape(height, width, -1)
                yield (pixels.transpose(2, 0, 1) if channels_first else pixels).reshape(self._shape)
        except Image.DecompressionBombError:
            raise ValueError(f"it has more pixels than the limit of {_MAX_PIXELS:,}") from None
        except (UnidentifiedImageError, *_DAMAGE):
            raise ValueError("not an image that can be read") from None

    def _in_channels(self, image: "Image", channels: int) -> "Image":
        from PIL import Image

        if channels == 1 and image.mode not in ("1", "L", "LA"):
            self._note("Colour images were made grey.")
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        if channels < 4 and image.mode == "RGBA" and (values := np.asarray(image))[..., 3].min() < 255:
            ink = values[values[..., 3] > 0, :3]
            background = "black" if ink.size and ink.min() == 255 else "white"  # or white ink would vanish
            self._note(f"Transparent images were put on {background}.")
            image = Image.alpha_composite(Image.new("RGBA", image.size, background), image)
        return image.convert(_MODES[channels])

    def _deep(self, image: "Image", page: "Image", path: Path) -> "Image":
        """Scales grey of more than 8 bits, which Pillow's conversions would clip."""
        from PIL import Image

        values, tags = np.asarray(image), getattr(page, "tag_v2", {})
        if image.mode == "I" and tags and tags.get(_SAMPLE_FORMAT, (1,))[0] == 1:
            values = values.view(np.uint32)
        if not (np.isfinite(values).all() and values.min() >= 0):
            raise ValueError("it has pixels that are negative or not finite; save such values as .npy")
        if image.mode.startswith("I;16") or (image.mode == "I" and page.format in ("PNG", "PPM")):
            white = 2 ** tags.get(_BITS, (16,))[0] - 1
            if 0 < values.max() <= white // 16:
                self._note(f"Some images are nearly black, as their format has white at {white:,}.")
        else:
            white = self._white(values, path)
        pixels = values * (255 / white) if tags.get(_PHOTOMETRIC) != 0 else 255 - values * (255 / white)
        if isinstance(clear := image.info.get("transparency"), int):
            pixels[values == clear] = 255
        return Image.fromarray(pixels.astype(np.float32))

    def _white(self, values: Array, path: Path) -> int:
        """Floats and 32-bit integers have no agreed white, so this takes a usual one that fits, the same for all
        files..
        """
        kind, top = "float" if values.dtype.kind == "f" else "32-bit", values.max()
        if not top:
            return 1
        usual = {1: 0, 255: 2, 65_535: 255}  # each usual white, and the value that the lightest pixel must exceed
        if kind != "float":
            usual = {255: 0, 65_535: 255, int(np.iinfo(values.dtype).max): 2**24}
        if not (white := next((white for white, least in usual.items() if least < top <= white), 0)):
            raise ValueError(f"its lightest pixel is {top:g}, which does not tell what white is; save it with 8 bits")
        known, first = self._whites.setdefault(kind, (white, path))
        if white != known:
            raise ValueError(f"white seems to be {white:,} here, but {known:,} in {first.name}; save both with 8 bits")
        self._note(f"In {kind} images, {white:,} was taken for white.")
        return white


def _pages(path: Path) -> Iterator["Image"]:
    from PIL import Image

    if path.stat().st_size > _MAX_BYTES:
        raise ValueError("it is larger than the limit of 256 MiB")
    content = io.BytesIO(path.read_bytes())  # reading from a file would allocate any length that a chunk claims
    with warnings.catch_warnings(action="ignore"):  # Pillow's warnings are only about metadata and size
        stored = Image.open(content, formats=_formats())
        count = 1 if stored.format in _ONE_PICTURE else getattr(stored, "n_frames", 1)
    is_cover, pixels = count > 1 and stored.info.get("default_image", False), 0  # a cover stands in for an animation
    for number in range(is_cover, count):
        if number:
            with warnings.catch_warnings(action="ignore"):
                stored.seek(number)
        if stored.width * stored.height > _MAX_PIXELS:
            raise Image.DecompressionBombError
        if (pixels := pixels + stored.width * stored.height) > _MAX_PIXELS_OF_ALL_PAGES:
            raise ValueError(f"its pages have more pixels than the limit of {_MAX_PIXELS_OF_ALL_PAGES:,}")
        if not (number and getattr(stored, "tag_v2", {}).get(_SUBFILE_TYPE, 0) & _PREVIEW_OR_MASK):
            yield stored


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
