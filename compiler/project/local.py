"""The files by which make and CMake find this computer's microkiln. git ignores them."""

import os
import sys


def local_files() -> dict[str, bytes]:
    return {".microkiln/.gitignore": b"*\n", ".microkiln/python": os.fsencode(sys.executable)}
