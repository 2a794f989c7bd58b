"""Starts QEMU, and sees to it that it ends."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from microkiln.boards import Board
from microkiln.errors import CheckFailed, Refusal

# By architecture: the program with its own options, and the Debian package that has it.
_SYSTEMS = {
    "arm": (("qemu-system-arm",), "qemu-system-arm"),
    "riscv": (("qemu-system-riscv32", "-bios", "none"), "qemu-system-misc"),
}
_MAX_CONSOLE_BYTES = 2**24


def require_qemu(board: Board) -> str:
    """Returns QEMU's name for the board, or refuses if it cannot run there."""
    if board.qemu_machine is None:
        raise Refusal("usage", f"QEMU has no machine for {board.name}")
    (program, *_), package = _SYSTEMS[board.core.architecture]
    if not shutil.which(program):
        how = f"on Debian: apt install {package}; on macOS: brew install qemu"
        others = "" if board.default_engine != "qemu" else ", or use --engine unicorn"
        raise Refusal("missing-tool", f"{program} is not on the PATH. Install it ({how}){others}")
    return board.qemu_machine


@dataclass(frozen=True)
class Process:
    _child: "subprocess.Popen[bytes]"
    _console: IO[bytes]
    _complaints: IO[bytes]

    @property
    def console(self) -> str:
        return _text(self._console)

    def wait(self, seconds: float) -> int | None:
        """The firmware's exit status, or None if it is still running."""
        try:
            status = self._child.wait(seconds)
        except subprocess.TimeoutExpired:
            return None
        said = [line for line in _text(self._complaints).splitlines() if line.strip() and "warning:" not in line]
        # QEMU's own failures have the status 1 too, but they come with a message.
        if status < 0 or (status and any(line.startswith("qemu") for line in said)):
            raise CheckFailed("fault", f"QEMU stopped: {said[0][:1000] if said else f'signal {-status}'}")
        return status


@contextmanager
def started(
    image: Path, board: Board, folder: Path, options: Sequence[str] = (), descriptors: Sequence[int] = ()
) -> Iterator[Process]:
    """The firmware's semihosting files are those in `folder`."""
    machine, (program, _) = require_qemu(board), _SYSTEMS[board.core.architecture]
    command = [
        *(("setpriv", "--pdeathsig", "KILL") if shutil.which("setpriv") else ()),  # in case we are killed ourselves
        *(*program, "-M", machine, "-display", "none", "-monitor", "none", "-nic", "none"),
        *("-chardev", "stdio,id=console,mux=on,signal=off", "-serial", "chardev:console"),
        *("-semihosting-config", "enable=on,target=native,chardev=console", "-kernel", str(image.absolute())),
        *options,
    ]
    with tempfile.TemporaryFile() as console, tempfile.TemporaryFile() as complaints:
        child = subprocess.Popen(
            command, cwd=folder, stdin=subprocess.DEVNULL, stdout=console, stderr=complaints, pass_fds=descriptors
        )
        try:
            yield Process(child, console, complaints)
        finally:
            child.kill()
            child.wait()


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read(_MAX_CONSOLE_BYTES).decode(errors="replace")
