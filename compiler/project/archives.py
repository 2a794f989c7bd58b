"""Reproducible archives. They are not compressed, so the first file's mark also shows that the archive is ours."""

import io
import tarfile
import zipfile
from collections.abc import Mapping

from microkiln.compiler.project.project import Files


def zip_of(files: Mapping[str, str]) -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            entry = zipfile.ZipInfo(name)
            entry.create_system, entry.external_attr = 3, 0o100644 << 16  # says Unix, whichever system writes it
            archive.writestr(entry, text)
    return buffer.getvalue()


def tar_of(files: Files) -> bytes:
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w", format=tarfile.GNU_FORMAT) as archive:
        for name, each in files.items():
            content, entry = each.encode() if isinstance(each, str) else each, tarfile.TarInfo(f"./{name}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()
