"""Arrays that are read and kept a piece at a time, so that a data set need not fit in memory."""

import io
import math
import tempfile
import weakref
import zipfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike

from microkiln.compiler.ir.tensor import Array, Shape, TensorType

PIECE_VALUES = 1 << 17
_IN_MEMORY_BYTES = 1 << 22
_MAX_HEADER_BYTES = 10_000  # numpy has the same limit, but reads the whole header before it checks
_MAX_WHOLE_BYTES = 1 << 28  # limits an array that is read whole, or is compressed beyond _MAX_RATIO
_MAX_RATIO = 100
_MAX_ITEM_BYTES = 1024  # large enough for strings that name classes


@dataclass(frozen=True)
class Source:
    """An array that is read from front to back: `take(n)` returns its next n values."""

    dtype: np.dtype[Any]
    shape: Shape
    take: Callable[[int], Array]

    @classmethod
    def of(cls, values: ArrayLike) -> "Source":
        array = np.asarray(values)
        rest = array.ravel()

        def take(count: int) -> Array:
            nonlocal rest
            taken, rest = rest[:count], rest[count:]
            return taken

        return cls(array.dtype, array.shape, take)

    @classmethod
    def in_file(cls, file: IO[bytes], dtype: np.dtype[Any], shape: Shape) -> "Source":
        def take(count: int) -> Array:
            if len(raw := file.read(count * dtype.itemsize)) < count * dtype.itemsize:
                raise ValueError("the file is cut short")
            return np.frombuffer(raw, dtype)

        return cls(dtype, shape, take)

    def whole(self) -> Array:
        if math.prod(self.shape) * self.dtype.itemsize > _MAX_WHOLE_BYTES:
            raise ValueError("it is above the limit of 256 MiB for Fortran's order or for true classes")
        return self.take(math.prod(self.shape)).reshape(self.shape)


class Spool:
    """The samples of one port. It slices like an array, and moves to a temporary file as it grows."""

    def __init__(self, sample: TensorType) -> None:
        self._sample, self._count = sample, 0
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, values: Array) -> None:
        self._file.seek(self._count * self._sample.nbytes)
        self._file.write(values.astype(self._sample.dtype).tobytes())
        self._count += values.size // self._sample.size

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, samples: slice) -> Array:
        chosen = range(self._count)[samples]
        self._file.seek(chosen.start * self._sample.nbytes)
        raw = bytearray(self._file.read(len(chosen) * self._sample.nbytes))
        return np.frombuffer(raw, self._sample.dtype).reshape(-1, *self._sample.shape)


def open_raw(path: Path, sample: TensorType, what: str, files: ExitStack) -> Source:
    if (size := path.stat().st_size) % sample.nbytes:
        raise ValueError(f"its {size} bytes are not whole samples of {what}, {sample} ({sample.nbytes} bytes)")
    shape = (size // sample.nbytes, *sample.shape)
    return Source.in_file(files.enter_context(path.open("rb")), np.dtype(sample.dtype), shape)


def open_numpy(path: Path, files: ExitStack) -> Source | Mapping[str, Callable[[], Source]]:
    """An archive's arrays are opened only when they are asked for."""
    file = files.enter_context(path.open("rb"))
    start = file.read(len(npy.MAGIC_PREFIX))
    file.seek(0)
    if start == npy.MAGIC_PREFIX:
        return _array(file)
    if not start.startswith(b"PK") or path.suffix.lower() in (".xlsx", ".ods"):
        raise ValueError("not a .npz or .npy file, a .csv, a .wav or an image; raw bytes need the ending .bin")
    archive = files.enter_context(zipfile.ZipFile(file))

    def opener(name: str) -> Callable[[], Source]:
        return lambda: _array(files.enter_context(_member(archive, name, path.stat().st_size)))

    return {name.removesuffix(".npy"): opener(name) for name in archive.namelist()}


def _member(archive: zipfile.ZipFile, name: str, archive_bytes: int) -> IO[bytes]:
    entry = archive.getinfo(name)
    # zipfile unpacks the other methods with no bound on the memory.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or entry.flag_bits & 1:
        raise ValueError(f"{name!r} is encrypted, or not compressed as numpy does it")
    if entry.file_size > max(_MAX_WHOLE_BYTES, _MAX_RATIO * min(entry.compress_size, archive_bytes)):
        raise ValueError(
            f"{name!r} unpacks to {entry.file_size:,} bytes, above the limit of 256 MiB for what is compressed "
            f"more than {_MAX_RATIO} times; save it uncompressed"
        )
    return archive.open(entry)


def _header(file: IO[bytes]) -> tuple[Shape, bool, np.dtype[Any]]:
    is_first_version = npy.read_magic(file) == (1, 0)
    field = file.read(2 if is_first_version else 4)
    if (length := int.from_bytes(field, "little")) > _MAX_HEADER_BYTES:
        raise ValueError(f"its header has {length:,} bytes, above the limit of {_MAX_HEADER_BYTES:,}")
    read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    header = io.BytesIO(field + file.read(length))
    try:
        return read(header)
    except (SyntaxError, TokenError, LookupError, RecursionError, MemoryError):  # from Python's own parser
        raise ValueError("its header is damaged") from None


def _array(file: IO[bytes]) -> Source:
    shape, is_fortran, dtype = _header(file)
    if dtype.hasobject:
        raise ValueError("Object arrays are not read, since loading them could run code")
    if min(shape, default=0) < 0 or dtype.shape or dtype.itemsize > _MAX_ITEM_BYTES:
        raise ValueError(f"it holds {dtype} in the shape {list(shape)}, which cannot be samples")
    if is_fortran:
        return Source.of(Source.in_file(file, dtype, shape[::-1]).whole().T)
    return Source.in_file(file, dtype, shape)
