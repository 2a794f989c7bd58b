"""Compiles and links C and assembly for a board."""

import hashlib
import os
import platform
import re
import shutil
import signal
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import ziglang

from microkiln.boards import Board
from microkiln.boards.flags import DEFAULT_FLAGS, gcc_packages, gcc_program, link_flags, target_flags
from microkiln.errors import InternalError, MicrokilnError, Refusal
from microkiln.simulator.building.cache import BuildCache, cache_folder, unwritable_cache
from microkiln.simulator.building.processes import first_failure

LIBRARY_SUFFIX = ".dll" if os.name == "nt" else ".so"
_DLL_ENTRY = Path(__file__).with_name("dll_entry.c")
_STAGED = "unfinished-"
_LEAST_FREE_BYTES = 1 << 20  # with less, a failure is put down to the disk, since not every tool says so
_OVERFLOW = re.compile(r"region .(\w+)':? overflowed by (\d+) byte")
_DISK_FULL = re.compile("No ?space ?left|File (too large|size limit exceeded)|FileTooBig|Disk ?quota", re.IGNORECASE)


@dataclass(frozen=True)
class Toolchain:
    name: str
    board: Board
    flags: Sequence[str] = DEFAULT_FLAGS
    cached: bool = False  # only for a folder that holds all of its sources and headers, and little else

    def __post_init__(self) -> None:
        target_flags(self.board, self.name)
        if self.name == "gcc" and not shutil.which(gcc_program(self.board)):
            raise Refusal(
                "missing-tool",
                f"{gcc_program(self.board)} is not on the PATH. "
                f"Install it (on Debian: apt install {gcc_packages(self.board)}), or use --toolchain zig",
            )

    def firmware(self, folder: Path, sources: Sequence[str], linker_script: str | None) -> Path:
        """Builds build/firmware.elf in `folder`, to which the other paths are relative."""
        script = ["-T", linker_script] if linker_script else []
        return self._build(folder, sources, "firmware.elf", [], [*link_flags(self.board, self.name), *script])

    def library(self, folder: Path, sources: Sequence[str]) -> Path:
        """A shared library for this computer. It is freestanding, which spares zig from building a C library."""
        freestanding = ["-fPIC", "-ffreestanding", "-fno-stack-protector"]
        link = ["-shared", "-nostdlib", *[str(_DLL_ENTRY)] * (LIBRARY_SUFFIX == ".dll")]
        return self._build(folder, sources, f"library{LIBRARY_SUFFIX}", freestanding, link)

    def _build(self, folder: Path, sources: Sequence[str], result: str, both: list[str], link: list[str]) -> Path:
        if not self.cached:
            return self._compile(folder, sources, result, both, link)
        cache, key, path = BuildCache(), self._digest(folder, [*sources, *both, *link]), folder / "build" / result
        if (content := cache.get(key)) is None:
            cache.put(key, self._compile(folder, sources, result, both, link).read_bytes())
        else:
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(content)
        return path

    def _digest(self, folder: Path, arguments: Sequence[str]) -> str:
        compiler: object = metadata.version("ziglang")
        if self.name == "gcc":
            stat = Path(shutil.which(gcc_program(self.board)) or "").stat()
            compiler = stat.st_size, stat.st_mtime_ns
        computer = platform.uname()[:5] if self.board.is_host else None  # zig builds for this very processor
        files = sorted(
            (path.relative_to(folder).as_posix(), hashlib.sha256(path.read_bytes()).digest())
            for path in folder.rglob("*")
            if path.is_file() and not path.is_relative_to(folder / "build")
        )
        recipe = self.name, compiler, computer, target_flags(self.board, self.name), [*self.flags, *arguments], files
        return hashlib.sha256(repr(recipe).encode()).hexdigest()

    def _compile(self, folder: Path, sources: Sequence[str], result: str, both: list[str], link: list[str]) -> Path:
        objects = [f"build/{source}.o" for source in sources]
        for name in objects:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "build" / "command").unlink(missing_ok=True)  # or make would take these objects for its own
        # The last image stays until this one is whole, as whoever built it may be reading it.
        image, staged = folder / "build" / result, f"{_STAGED}{result}"
        try:
            pairs = zip(sources, objects, strict=True)
            self._call(folder, [[*both, "-c", f"./{source}", "-o", name] for source, name in pairs])
            self._call(folder, [[*both, *objects, *link, "-o", f"build/{staged}"]])
            return image.with_name(staged).replace(image)
        except BaseException:
            # A failed build must not leave the last one's image looking current, nor the linker's temporary file.
            for stale in (image, *image.parent.glob(f"{staged}*")):
                stale.unlink(missing_ok=True)
            raise

    def _call(self, folder: Path, calls: Sequence[Sequence[str]]) -> None:
        program, environment = [gcc_program(self.board)], None
        if self.name == "zig":
            program = [str(Path(ziglang.__file__).with_name("zig")), "cc"]
            # zig keeps a copy of every object, so only its run-time libraries go to the lasting cache.
            caches = {"ZIG_GLOBAL_CACHE_DIR": cache_folder("zig"), "ZIG_LOCAL_CACHE_DIR": folder / "build" / ".zig"}
            environment = os.environ | {name: str(path.absolute()) for name, path in caches.items()}
        commands = [[*program, *target_flags(self.board, self.name), *self.flags, *arguments] for arguments in calls]
        try:
            failure = first_failure(commands, folder, environment)
        except OSError as error:
            raise InternalError("toolchain", f"cannot start {program[0]}: {error.strerror}") from None
        if failure:
            raise self._explained(failure, folder)

    def _too_large(self, region: str, excess: str) -> Refusal:
        board = self.board
        regions = {f"MEMORY_{each.name}": each for each in board.memories}
        regions |= {"FLASH": board.flash, "FLASH_DATA": board.flash, "RAM": board.ram}
        problem = f"is {int(excess):,} bytes too large for {region}"  # the user may have changed the script
        if memory := regions.get(region):
            problem = (
                f"needs {memory.size + int(excess):,} bytes of {memory.name}, but {board.name} has {memory.size:,}"
            )
        return Refusal("does-not-fit", f"the firmware {problem}")

    def _explained(self, failure: subprocess.CompletedProcess[bytes], folder: Path) -> MicrokilnError:
        said = failure.stdout.decode(errors="replace").strip()
        ending = signal.strsignal(-failure.returncode) if failure.returncode < 0 else None
        if shutil.disk_usage(folder).free < _LEAST_FREE_BYTES:
            return Refusal("unwritable-output", f"{self.name} cannot write in {folder}: the disk is full")
        if self.name == "zig" and shutil.disk_usage(cache := cache_folder("zig")).free < _LEAST_FREE_BYTES:
            return unwritable_cache(cache, "the disk is full")
        if full := _DISK_FULL.search(f"{said} {ending}"):
            return Refusal("unwritable-output", f"{self.name} cannot write in {folder} or to its cache: {full[0]}")
        if overflows := _OVERFLOW.findall(said):
            return self._too_large(*max(overflows, key=lambda each: int(each[1])))
        lines = (f"  {line}" for line in (said[:4000] or ending or "").splitlines())
        wanted = failure.args[-1].replace(f"build/{_STAGED}", "build/")
        return InternalError("toolchain", f"{self.name} failed to build {wanted}:", *lines)
