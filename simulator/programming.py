"""The files that a programmer writes to a board. Generated builds run this as `python -m`, in place of objcopy."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from microkiln.simulator.building.files import write_whole

_EXTERNAL = ".external"  # ends the name of a section that is loaded outside the code's memory
_DATA, _END, _UPPER_ADDRESS, _START = 0, 1, 4, 5  # Intel HEX records
_RECORD_BYTES = 16

_Piece = tuple[int, bytes]


def write_images(elf_path: Path) -> None:
    """Beside NAME.elf: NAME.hex with everything, NAME.bin with the code's memory, and any rest in NAME.external.bin."""
    with elf_path.open("rb") as file:
        elf = ELFFile(file)
        entry, pieces = elf["e_entry"], dict(_loaded(elf))
    write_whole(elf_path.with_suffix(".hex"), "".join(_records(sorted(pieces.values()), entry)).encode())
    for suffix, is_external in ((".bin", False), (f"{_EXTERNAL}.bin", True)):
        if chosen := sorted(piece for name, piece in pieces.items() if name.endswith(_EXTERNAL) == is_external):
            write_whole(elf_path.with_suffix(suffix), _joined(chosen))
        else:
            elf_path.with_suffix(suffix).unlink(missing_ok=True)


def _loaded(elf: ELFFile) -> Iterator[tuple[str, _Piece]]:
    segments = list(elf.iter_segments("PT_LOAD"))
    for section in elf.iter_sections():
        if section["sh_flags"] & SH_FLAGS.SHF_ALLOC and section["sh_type"] != "SHT_NOBITS" and section["sh_size"]:
            segment = next(each for each in segments if each.section_in_segment(section))
            yield section.name, (segment["p_paddr"] + section["sh_addr"] - segment["p_vaddr"], section.data())


def _joined(pieces: Sequence[_Piece]) -> bytes:
    image = b""
    for address, data in pieces:
        image = image.ljust(address - pieces[0][0], b"\0") + data
    return image


def _records(pieces: Sequence[_Piece], entry: int) -> Iterator[str]:
    upper = None
    for start, data in pieces:
        address = start
        while address < start + len(data):
            if address >> 16 != upper:
                yield _record(_UPPER_ADDRESS, 0, (upper := address >> 16).to_bytes(2))
            end = address - address % _RECORD_BYTES + _RECORD_BYTES  # so that none crosses 64 KiB
            yield _record(_DATA, address & 0xFFFF, data[address - start : end - start])
            address = end
    yield _record(_START, 0, entry.to_bytes(4))
    yield _record(_END, 0, b"")


def _record(kind: int, address: int, data: bytes) -> str:
    body = bytes([len(data), *address.to_bytes(2), kind, *data])
    return f":{body.hex().upper()}{-sum(body) & 0xFF:02X}\n"


if __name__ == "__main__":
    write_images(Path(sys.argv[1]))
