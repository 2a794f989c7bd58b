"""What a boot ROM wants to find at the start of the flash."""

import struct

from microkiln.boards import Board
from microkiln.boards.board import BOOT_BLOCK_BYTES

# The RP2040's ROM checks a CRC of this code, so it cannot be left to an assembler. It makes the flash readable with the
# command 03h, which every flash knows, and starts the image.
_RP2040_CODE = (
    0xA408,  # adr r4, the words below
    0xCC1F,  # ldm r4, {r0-r4}
    0x2500,  # movs r5, #0
    0x6085,  # str r5, [r0, #SSIENR]
    0x6001,  # str r1, [r0, #CTRLR0]
    0x6045,  # str r5, [r0, #CTRLR1]
    0x25F4,  # movs r5, #SPI_CTRLR0
    0x5142,  # str r2, [r0, r5]
    0x2504,  # movs r5, #4
    0x6145,  # str r5, [r0, #BAUDR]
    0x2501,  # movs r5, #1
    0x6085,  # str r5, [r0, #SSIENR]
    0x6023,  # str r3, [r4], which is VTOR
    0xCB03,  # ldm r3!, {r0, r1}
    0xF380,  # msr msp, r0
    0x8808,
    0x4708,  # bx r1
    0x0000,
)
_SSI, _VTOR = 0x1800_0000, 0xE000_ED08
_WORDS_AFTER_ADDRESS = 31 << 16 | 3 << 8
_READ_COMMAND = 0x03 << 24 | 2 << 8 | 6 << 2  # an 8-bit command with a 24-bit address

_ESP32_MAGIC = 0xAEDB_041D
_RISCV_JUMP = 0x6F

# A start mark, "an executable for a secure Arm core of an RP2350", the last item, a link to itself, an end mark.
_RP2350_IMAGE_DEFINITION = (0xFFFF_DED3, 0x1021_0142, 0x0000_01FF, 0, 0xAB12_3579)


def before_vectors(board: Board) -> tuple[int, ...]:
    if board.boot_block == "rp2040":
        words = _SSI, _WORDS_AFTER_ADDRESS, _READ_COMMAND, board.vector_address, _VTOR
        block = struct.pack(f"<{len(_RP2040_CODE)}H5I", *_RP2040_CODE, *words).ljust(BOOT_BLOCK_BYTES - 4, b"\0")
        return (*struct.unpack(f"<{len(block) // 4}I", block), _crc32_mpeg2(block))
    if board.boot_block == "esp32-direct":  # the ROM starts at the third word
        jump = (BOOT_BLOCK_BYTES - 8) << 20 | _RISCV_JUMP
        return (_ESP32_MAGIC, _ESP32_MAGIC, jump, *[0] * (BOOT_BLOCK_BYTES // 4 - 3))
    return ()


def after_vectors(board: Board) -> tuple[int, ...]:
    return _RP2350_IMAGE_DEFINITION if board.boot_block == "rp2350" else ()


def _crc32_mpeg2(data: bytes) -> int:
    crc = 0xFFFF_FFFF
    for byte in data:
        crc ^= byte << 24
        for _ in range(8):
            crc = (crc << 1 ^ 0x04C1_1DB7 * (crc >> 31)) & 0xFFFF_FFFF
    return crc
