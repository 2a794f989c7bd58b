"""A linked firmware image."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import ARMAttributesSection, SymbolTableSection

from microkiln.errors import Refusal

ELF_MAGIC = b"\x7fELF"
_ARCHITECTURES = {"EM_ARM": "arm", "EM_RISCV": "riscv"}
_ARMV8_1M = 21  # in the build attribute Tag_CPU_arch
_MAX_BYTES = 2**29  # of the file, and of all that it loads
_MAX_PARTS = 8  # of the build attributes, where a length of 0 would have pyelftools read one part for ever


@dataclass(frozen=True)
class Footprint:
    """Bytes outside the .boot sections, which in a generated project hold the start-up code and `main`."""

    code: int
    constants: int  # with initialised data
    static_ram: int


@dataclass(frozen=True)
class Image:
    segments: tuple[tuple[int, bytes], ...]  # by load address
    functions: Mapping[str, range]
    variables: Mapping[str, range]
    footprint: Footprint
    is_armv8_1m: bool
    architecture: str
    entry: int
    code: tuple[range, ...]  # the executable sections

    @classmethod
    def read(cls, path: Path) -> "Image":
        try:
            _require_small(path, path.stat().st_size)
            elf = ELFFile(io.BytesIO(path.read_bytes()))
            if elf["e_machine"] not in _ARCHITECTURES or (elf.elfclass, elf["e_type"]) != (32, "ET_EXEC"):
                raise Refusal("unreadable-firmware", f"{path}: not a linked 32-bit Arm or RISC-V image")
            loaded = [segment for segment in elf.iter_segments("PT_LOAD") if segment["p_filesz"]]
            _require_small(path, sum(segment["p_filesz"] for segment in loaded))
            if any(len(segment.data()) < segment["p_filesz"] for segment in loaded):
                raise ELFError("a segment ends outside the file")
            segments = tuple((segment["p_paddr"], segment.data()) for segment in loaded)
            symbols, architecture = _symbols(elf), _ARCHITECTURES[elf["e_machine"]]
            return cls(segments, *symbols, _footprint(elf), _is_armv8_1m(elf), architecture, elf["e_entry"], _code(elf))
        except OSError as error:
            raise Refusal("unreadable-firmware", f"{path}: {error.strerror}") from None
        except (ELFError, ConstructError, ValueError, OverflowError, AssertionError, RecursionError) as error:
            raise Refusal("unreadable-firmware", f"{path}: the file is truncated or damaged ({error})") from None

    def function_at(self, address: int) -> str | None:
        return next((name for name, span in self.functions.items() if address in span), None)


def _require_small(path: Path, size: int) -> None:
    if size > _MAX_BYTES:
        raise Refusal("unreadable-firmware", f"{path}: the image has {size:,} bytes, above the limit of 512 MiB")


def _symbols(elf: ELFFile) -> tuple[dict[str, range], dict[str, range]]:
    """The functions and the variables."""
    functions, variables = {}, {}
    table = next(iter(elf.iter_sections("SHT_SYMTAB")), None)
    for symbol in table.iter_symbols() if isinstance(table, SymbolTableSection) else ():
        kind, start, size = symbol["st_info"]["type"], symbol["st_value"], symbol["st_size"]
        if kind == "STT_FUNC":
            functions[symbol.name] = range(start & ~1, (start & ~1) + size)  # the lowest bit marks Thumb code
        elif kind == "STT_OBJECT":
            variables[symbol.name] = range(start, start + size)
    return functions, variables


def _code(elf: ELFFile) -> tuple[range, ...]:
    parts = [(s["sh_addr"], s["sh_size"]) for s in elf.iter_sections() if s["sh_flags"] & SH_FLAGS.SHF_EXECINSTR]
    parts = parts or [(segment["p_vaddr"], segment["p_memsz"]) for segment in elf.iter_segments("PT_LOAD")]
    return tuple(range(address, address + size) for address, size in parts)


def _is_armv8_1m(elf: ELFFile) -> bool:
    return any(
        attribute.value == _ARMV8_1M
        for section in elf.iter_sections()
        if isinstance(section, ARMAttributesSection)
        for vendor in islice(section.iter_subsections(), _MAX_PARTS)
        if vendor["vendor_name"] == "aeabi"
        for scope in islice(vendor.iter_subsubsections(), _MAX_PARTS)
        for attribute in scope.iter_attributes("TAG_CPU_ARCH")
    )


def _footprint(elf: ELFFile) -> Footprint:
    code = constants = static_ram = 0
    for section in elf.iter_sections():
        flags, size = section["sh_flags"], section["sh_size"]
        if not flags & SH_FLAGS.SHF_ALLOC or section.name.startswith(".boot"):
            continue
        if flags & SH_FLAGS.SHF_WRITE:
            static_ram += size
        if flags & SH_FLAGS.SHF_EXECINSTR:
            code += size
        elif section["sh_type"] != "SHT_NOBITS":
            constants += size
    return Footprint(code, constants, static_ram)
