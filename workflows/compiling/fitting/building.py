"""Measures an image by linking it into memories that it cannot overflow."""

import re
import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from microkiln.boards import Board, Memory
from microkiln.boards.flags import gcc_program
from microkiln.compiler.ops.custom import Custom
from microkiln.compiler.project.bundle import Bundle
from microkiln.compiler.project.firmware import LINKER_SCRIPT
from microkiln.compiler.project.kinds import firmware_files
from microkiln.compiler.project.project import write_files
from microkiln.simulator.building.files import temporary_folder
from microkiln.simulator.building.toolchain import Toolchain
from microkiln.simulator.image import Image
from microkiln.templates import Template
from microkiln.workflows.compiling.fitting.bounds import Sizes

_REGION = re.compile(r"ORIGIN = (0x\w+), LENGTH = 0x\w+")
# The address space that each region gets. A script has seven regions at most, and the first slot stays empty.
_SLOT_BYTES = 2**29


class Built(NamedTuple):
    sizes: Sizes
    footprint: int  # the models' own code and constants


@dataclass(frozen=True)
class _StandIns(Template):
    path = "firmware/stand_ins.c.j2"
    symbols: tuple[str, ...]


def build_to_measure(bundle: Bundle, main: str | None = None) -> Built:
    """Links the models with `main`, or else with a project's own."""
    files = firmware_files(bundle, main) | _stand_ins(bundle)
    files[LINKER_SCRIPT], slots = _with_huge_regions(files[LINKER_SCRIPT], bundle.board)
    sources, sizes = [name for name in files if name.endswith((".c", ".S"))], Counter[Memory]()
    with temporary_folder() as folder:
        write_files(files, folder)
        path = _toolchain(bundle).firmware(folder, sources, LINKER_SCRIPT)
        for start, size in _spans(path):
            if memory := slots.get(start // _SLOT_BYTES):
                sizes[memory] = max(sizes[memory], start % _SLOT_BYTES + size)
        footprint = Image.read(path).footprint
    return Built(sizes, footprint.code + footprint.constants)


def _toolchain(bundle: Bundle) -> Toolchain:
    """A project may be written for a gcc that is not on this computer."""
    is_missing = bundle.toolchain == "gcc" and not shutil.which(gcc_program(bundle.board))
    return Toolchain("zig" if is_missing else bundle.toolchain, bundle.board, cached=True)


def _with_huge_regions(script: str, board: Board) -> tuple[str, dict[int, Memory]]:
    """Moves each region of a linker script to a large slot of its own, and says which memory each slot stands for."""
    memories = {address: memory for memory in board.memories for address in (memory.address, memory.data_address)}
    slots: dict[int, Memory] = {}

    def moved(region: re.Match[str]) -> str:
        slots[slot := len(slots) + 1] = memories[int(region[1], 16)]
        return f"ORIGIN = {slot * _SLOT_BYTES:#x}, LENGTH = {_SLOT_BYTES - 1:#x}"

    return _REGION.sub(moved, script), slots


def _spans(image: Path) -> Iterator[tuple[int, int]]:
    """The address and size of each part, both where it runs and where it is stored."""
    with image.open("rb") as file:
        elf = ELFFile(file)
        yield from ((s["sh_addr"], s["sh_size"]) for s in elf.iter_sections() if s["sh_flags"] & SH_FLAGS.SHF_ALLOC)
        yield from ((each["p_paddr"], each["p_filesz"]) for each in elf.iter_segments("PT_LOAD") if each["p_filesz"])


def _stand_ins(bundle: Bundle) -> dict[str, str]:
    nodes = (node for program in bundle.programs for layer in program.all_steps for node in layer.region.nodes)
    symbols = tuple(sorted({node.op.symbol for node in nodes if isinstance(node.op, Custom)}))
    return {"firmware/stand_ins.c": _StandIns(symbols).render()} if symbols else {}
