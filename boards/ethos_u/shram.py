"""The NPU's own memory: how many banks a block needs, and where the tables are.

From bank 0 up: the output buffer, the input buffers, the accumulators, and the tables in the last two banks.
"""

from microkiln.boards.ethos_u.configs import NpuConfig
from microkiln.boards.ethos_u.fields import Upscale
from microkiln.boards.ethos_u.geometry import Shape, ceil_div, round_up
from microkiln.boards.ethos_u.operations import KernelOp, NpuAxis, ShramLayout

BANK_BYTES = 1024
OUTPUT_BANKS = 2
TABLE_BANKS = 2
TABLE_SLOT_BYTES = 256
MAX_BLOCK = Shape(32, 64, 128)
SUB_KERNEL = 8  # a larger window is worked through in pieces of this height and width


def table_address(config: NpuConfig, slot: int = 0) -> int:
    return (config.banks - TABLE_BANKS) * BANK_BYTES + slot * TABLE_SLOT_BYTES


def destroys_tables(config: NpuConfig, kernel: KernelOp) -> bool:
    """The smallest SHRAM cannot spare the table banks, so an operation without a table works in them."""
    return config.banks == 16 and kernel.output.table is None


def usable_banks(config: NpuConfig, kernel: KernelOp) -> int:
    return config.banks if destroys_tables(config, kernel) else config.banks - TABLE_BANKS


def is_valid_block(config: NpuConfig, block: Shape) -> bool:
    return all(
        size % unit == 0 and size <= most for size, unit, most in zip(block, config.micro_block, MAX_BLOCK, strict=True)
    )


def input_block(config: NpuConfig, kernel: KernelOp) -> Shape:
    """What one block job holds of the input."""
    window, depth = kernel.window, kernel.ifm.shape.depth

    def extent(axis: NpuAxis, outputs: int, unit: int) -> int:
        reach = (outputs - 1) * axis.stride + min(axis.size, SUB_KERNEL) + (window.upscale is Upscale.REPEAT)
        return round_up(ceil_div(reach, window.zoom), unit)

    if not kernel.kind.sums_channels:
        depth = kernel.block.depth
    elif kernel.ifm.element_bytes == 2:
        depth = round_up(min(depth, 16), 4)
    else:
        depth = round_up(min(depth, 16 if kernel.part_kernel_first else 32), 8)
    return Shape(
        extent(window.y, kernel.block.height, config.micro_block.height),
        extent(window.x, kernel.block.width, config.micro_block.width),
        depth,
    )


def jobs_per_block(config: NpuConfig, kernel: KernelOp) -> int:
    """A block that sums channels takes a job for each input block."""
    return ceil_div(kernel.ifm.shape.depth, input_block(config, kernel).depth) if kernel.kind.sums_channels else 1


def is_one_row(kernel: KernelOp) -> bool:
    """Whether the operation is one-dimensional, so that a micro-block of two rows needs only one."""
    return kernel.ofm.shape.height == 1 and kernel.window.y.size == 1


def input_banks(config: NpuConfig, kernel: KernelOp) -> int:
    """The banks for one input. A second feature map takes as many again."""
    block, size = input_block(config, kernel), kernel.ifm.element_bytes
    granule = config.granules.input_32 if size == 4 else config.granules.input
    return _double_buffered(block.area * round_up(block.depth * size, 8), granule)


def accumulator_banks(config: NpuConfig, kernel: KernelOp) -> int:
    if kernel.kind.is_elementwise:
        return 0
    height = 1 if is_one_row(kernel) and config.micro_block.height == 2 else kernel.block.height
    count = height * kernel.block.width * round_up(kernel.block.depth, 8)
    granule = config.granules.accumulator_40 if kernel.accumulator_bits == 40 else config.granules.accumulator_32
    return _double_buffered(count * kernel.accumulator_bits // 8, granule)


def plan_layout(config: NpuConfig, kernel: KernelOp) -> ShramLayout | None:
    """A layout for the kernel's block, whatever layout it has now, or None if the block does not fit."""
    banks = input_banks(config, kernel)
    accumulator_start = usable_banks(config, kernel) - accumulator_banks(config, kernel)
    if OUTPUT_BANKS + banks * len(kernel.inputs) > accumulator_start:
        return None
    if not kernel.kind.is_elementwise:
        return ShramLayout(OUTPUT_BANKS + banks, accumulator_start)
    return ShramLayout(accumulator_start, accumulator_start, OUTPUT_BANKS + banks if kernel.ifm2 else None)


def _double_buffered(size: int, granule: int) -> int:
    return round_up(2 * ceil_div(size, BANK_BYTES), granule)
