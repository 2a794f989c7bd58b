"""The six configurations."""

from dataclasses import dataclass

from microkiln.boards.ethos_u.geometry import Shape
from microkiln.errors import Refusal

ID_WORD = 0x10066001  # architecture 1.0.6
PRODUCTS = ("ethos-u55", "ethos-u65", "ethos-u85")


@dataclass(frozen=True)
class Granules:
    """The multiple of SHRAM banks in which each kind of buffer is allotted."""

    input: int
    input_32: int
    accumulator_32: int
    accumulator_40: int


@dataclass(frozen=True)
class NpuConfig:
    """One configuration. The micro-block and the banks are those of one core."""

    product: int
    macs: int
    cores: int
    micro_block: Shape
    banks: int
    granules: Granules

    @property
    def name(self) -> str:
        return f"{PRODUCTS[self.product]}-{self.macs}"

    @property
    def word(self) -> int:
        """The CONFIG register."""
        return self.product << 28 | self.banks * self.cores << 8 | self.macs.bit_length() - 1

    @property
    def is_u65(self) -> bool:
        return self.product == 1

    @property
    def address_bits(self) -> int:
        return 40 if self.is_u65 else 32

    @property
    def beat_bytes(self) -> int:
        return 16 if self.is_u65 else 8

    @property
    def transfers_in_flight(self) -> int:
        return 2 if self.is_u65 else 1

    @property
    def kernels_in_flight(self) -> int:
        return 2


CONFIGS = {
    config.name: config
    for config in (
        NpuConfig(0, 32, 1, Shape(1, 1, 4), 16, Granules(2, 4, 4, 4)),
        NpuConfig(0, 64, 1, Shape(1, 1, 8), 16, Granules(2, 4, 4, 8)),
        NpuConfig(0, 128, 1, Shape(1, 2, 8), 24, Granules(4, 8, 8, 12)),
        NpuConfig(0, 256, 1, Shape(2, 2, 8), 48, Granules(8, 16, 16, 20)),
        NpuConfig(1, 256, 1, Shape(2, 2, 8), 48, Granules(8, 16, 16, 20)),
        NpuConfig(1, 512, 2, Shape(2, 2, 8), 48, Granules(8, 16, 16, 20)),
    )
}


def config_named(name: str) -> NpuConfig:
    if name not in CONFIGS:
        raise Refusal("npu-unsupported", f"{name} is not supported; the NPUs are {', '.join(CONFIGS)}")
    return CONFIGS[name]


def config_for_word(word: int) -> NpuConfig:
    """The configuration that a CONFIG word asks for, judged as Arm's driver does: the SHRAM size is not compared."""
    product, stream_version, custom_dma = word >> 28, word >> 4 & 15, word >> 27 & 1
    if product >= len(PRODUCTS):
        raise Refusal("npu-unsupported", f"CONFIG word {word:#x} names no known NPU")
    config = config_named(f"{PRODUCTS[product]}-{1 << (word & 15)}")
    if stream_version or custom_dma:
        raise Refusal("npu-unsupported", f"CONFIG word {word:#x} asks for a later stream version or a custom DMA")
    return config
