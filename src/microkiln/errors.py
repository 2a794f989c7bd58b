"""The errors that users see. Each kind is one exit status of the command line."""

import errno
import re
import sysconfig
import traceback
from pathlib import Path
from typing import ClassVar, Self

# GitHub Actions and Azure Pipelines take these for commands in a log.
_CI_COMMAND = re.compile(r"^ *:(?=:)|#(?=#(vso)?\[)")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class MicrokilnError(Exception):
    """A failure with a message for people and a stable `code` for scripts.

    Each of `details` is a further line. Nothing else starts one, whatever names the message holds.
    """

    exit_status: ClassVar[int] = 3

    def __init__(self, code: str, message: str, *details: str) -> None:
        super().__init__(code, message, *details)
        self.code = code
        self.message = "\n".join(map(printable, (message, *details)))

    def __str__(self) -> str:
        return self.message

    def within(self, place: str) -> Self:
        """The same error, with where it happened in front."""
        placed = type(self).__new__(type(self))  # a subclass may take other arguments
        MicrokilnError.__init__(placed, self.code, *f"{printable(place)}: {self.message}".split("\n"))
        return placed


class CheckFailed(MicrokilnError):
    """The emulated code faulted, hung or broke a rule."""

    exit_status = 1


class Refusal(MicrokilnError):
    """The request cannot be met: bad usage, an unreadable or unsupported model, or one that does not fit."""

    exit_status = 2


class InternalError(MicrokilnError):
    """microkiln or its toolchain failed."""


def as_reported(error: Exception) -> MicrokilnError:
    """Turns any exception into the error that a user is shown."""
    if isinstance(error, MicrokilnError):
        return error
    if isinstance(error, BrokenPipeError):
        return Refusal("unwritable-output", f"cannot write the output: {error.strerror}")
    if isinstance(error, OSError) and error.errno in _NO_ROOM:
        what = error.filename or "a temporary file or the output"
        return Refusal("unwritable-output", f"cannot write {what}: {error.strerror}")
    return InternalError("internal", f"unexpected {error!r} in {origin(error)}")


def printable(text: str) -> str:
    """Keeps names from files from starting a line, or steering a terminal or a CI service."""
    text = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    return _CI_COMMAND.sub(lambda found: f"{found[0][:-1]}\\x{ord(found[0][-1]):02x}", text)


def origin(error: BaseException) -> str:
    """The file and line that raised the error, or the last of the user's own on the way there."""
    frames = traceback.extract_tb(error.__traceback__)
    others = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), str(Path(__file__).parent), "<")
    last = next((frame for frame in reversed(frames) if not frame.filename.startswith(others)), frames[-1])
    return f"{last.filename}, line {last.lineno}"
