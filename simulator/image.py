"""A linked firmware image."""

import io
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import ARMAttributesSection, Section, SymbolTableSection
from elftools.elf.segments import Segment

from microkiln.errors import Refusal

ELF_MAGIC = b"\x7fELF"
_ARCHITECTURES = {"EM_ARM": "arm", "EM_RISCV": "riscv"}
_ARMV8_1M = 21  # in the build attribute Tag_CPU_arch
_MAX_BYTES = 2**29  # the limit on the file, and on all that it loads
_MAX_PARTS, _MAX_SYMBOLS, _MAX_NAME_BYTES = 10_000, 500_000, 1024  # a longer name is cut short
_MAX_SCOPES = 8  # a scope of build attributes with a length of 0 would have pyelftools read for ever
_SYMBOL, _VARIABLE, _FUNCTION = struct.Struct("<IIIB3x"), 1, 2
_UNREADABLE = "unreadable-firmware"
_DAMAGE = ELFError, ConstructError, struct.error, ValueError, OverflowError, AssertionError, RecursionError


@dataclass(frozen=True)
class Footprint:
    """Bytes outside the .boot sections, which in a generated project hold the start-up code and `main`."""

    code: int
    constants: int  # this includes initialised data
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
            _require_small(path.stat().st_size)
            return cls._of(path.read_bytes())
        except OSError as error:
            raise Refusal(_UNREADABLE, f"{path}: {error.strerror}") from None
        except _DAMAGE as error:
            raise Refusal(_UNREADABLE, f"{path}: the file is truncated or damaged ({error})") from None
        except Refusal as refusal:
            raise refusal.within(str(path)) from None

    @classmethod
    def _of(cls, content: bytes) -> "Image":
        elf = ELFFile(io.BytesIO(content))
        architecture = _ARCHITECTURES.get(elf["e_machine"])
        if not architecture or (elf.elfclass, elf.little_endian, elf["e_type"]) != (32, True, "ET_EXEC"):
            raise Refusal(_UNREADABLE, "not a linked 32-bit Arm or RISC-V image, in little-endian order")
        _require_at_most(_MAX_PARTS, elf.num_sections() + elf.num_segments(), "sections and segments")
        sections, loaded = list(elf.iter_sections()), list(elf.iter_segments("PT_LOAD"))
        _require_small(sum(each["p_filesz"] for each in loaded))
        if any(each["p_offset"] + each["p_filesz"] > len(content) for each in loaded if each["p_filesz"]):
            raise ELFError("a segment ends outside the file")
        return cls(
            tuple((each["p_paddr"], each.data()) for each in loaded if each["p_filesz"]),
            *_symbols(content, sections),
            _footprint(sections),
            _is_armv8_1m(sections),
            architecture,
            elf["e_entry"],
            _code(sections, loaded),
        )

    def function_at(self, address: int) -> str | None:
        return next((name for name, span in self.functions.items() if address in span), None)


def _require_small(size: int) -> None:
    if size > _MAX_BYTES:
        raise Refusal(_UNREADABLE, f"the image has {size:,} bytes, above the limit of 512 MiB")


def _require_at_most(most: int, count: int, what: str) -> None:
    if count > most:
        raise Refusal(_UNREADABLE, f"the image has {count:,} {what}, above the limit of {most:,}")


def _symbols(content: bytes, sections: Sequence[Section]) -> tuple[dict[str, range], dict[str, range]]:
    """The functions and the variables. pyelftools is slow at this, and follows a name for any length."""
    functions: dict[str, range] = {}
    variables: dict[str, range] = {}
    for table in islice((each for each in sections if isinstance(each, SymbolTableSection)), 1):
        _require_at_most(_MAX_SYMBOLS, table["sh_size"] // _SYMBOL.size, "symbols")
        for at, start, size, info in _SYMBOL.iter_unpack(memoryview(content)[table["sh_offset"] :][: table["sh_size"]]):
            first = table.stringtable["sh_offset"] + at
            name = content[first : first + _MAX_NAME_BYTES].partition(b"\0")[0].decode(errors="replace")
            if info & 15 == _FUNCTION:
                functions[name] = range(start & ~1, (start & ~1) + size)  # the lowest bit marks Thumb code
            elif info & 15 == _VARIABLE:
                variables[name] = range(start, start + size)
    return functions, variables


def _code(sections: Sequence[Section], loaded: Sequence[Segment]) -> tuple[range, ...]:
    parts = [(s["sh_addr"], s["sh_size"]) for s in sections if s["sh_flags"] & SH_FLAGS.SHF_EXECINSTR]
    parts = parts or [(segment["p_vaddr"], segment["p_memsz"]) for segment in loaded]
    return tuple(range(address, address + size) for address, size in parts)


def _is_armv8_1m(sections: Sequence[Section]) -> bool:
    return any(
        attribute.value == _ARMV8_1M
        for section in islice((each for each in sections if isinstance(each, ARMAttributesSection)), 1)
        for vendor in islice(section.iter_subsections(), _MAX_SCOPES)
        if vendor["vendor_name"] == "aeabi"
        for scope in islice(vendor.iter_subsubsections(), _MAX_SCOPES)
        for attribute in scope.iter_attributes("TAG_CPU_ARCH")
    )


def _footprint(sections: Sequence[Section]) -> Footprint:
    code = constants = static_ram = 0
    for section in sections:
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
