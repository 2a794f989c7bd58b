"""Writes the files that users ask for, whole or not at all."""

import io
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from microkiln.compiler.ir.tensor import Array
from microkiln.errors import Refusal
from microkiln.simulator.building.files import write_whole
from microkiln.workflows.options.spec import File


def is_stream(path: Path) -> bool:
    """A stream is added to, never replaced, even where it leads to a file."""
    return str(path.parent) in ("/dev", "/dev/fd") or (os.path.exists(path) and not path.is_file())  # noqa: PTH110


def save(path: File, content: str | bytes) -> None:
    target = Path(path)
    raw = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    try:
        if is_stream(target):
            with target.open("ab") as stream:
                stream.write(raw)
            return
        target = target.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        write_whole(target, raw)
    except OSError as error:
        raise Refusal("unwritable-output", f"cannot write {os.fspath(path)}: {error.strerror}") from None


def save_arrays(path: File, arrays: Mapping[str, Array]) -> None:
    save(path, as_npz(arrays))


def as_npz(arrays: Mapping[str, Array]) -> bytes:
    """Packs arrays as numpy.savez does, but allows any name, even "file"."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            # A zip file's names end at a NUL.
            with archive.open(name.replace("\0", "%00") + ".npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    return content.getvalue()
