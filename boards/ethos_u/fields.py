"""The bit fields of those command registers that hold more than one number."""

from dataclasses import dataclass
from enum import IntEnum


@dataclass(frozen=True)
class Field:
    """Bit positions, from the value's lowest bit to its highest. They need not be neighbours."""

    bits: tuple[int, ...]

    def get(self, word: int) -> int:
        return sum((word >> bit & 1) << place for place, bit in enumerate(self.bits))

    def put(self, value: int) -> int:
        if not 0 <= value < 1 << len(self.bits):
            raise ValueError(f"{value} does not fit a field of {len(self.bits)} bits")
        return sum((value >> place & 1) << bit for place, bit in enumerate(self.bits))


def _bits(low: int, count: int = 1) -> Field:
    return Field(tuple(range(low, low + count)))


# IFM_PRECISION, IFM2_PRECISION and OFM_PRECISION
SIGNED = _bits(0)
INPUT_SIZE_LOG2 = _bits(2, 2)
OUTPUT_SIZE_LOG2 = _bits(1, 2)
LAYOUT = _bits(6, 2)  # 0 NHWC, 1 bricks (NHCWB16)
SCALED_OPERAND = _bits(8, 2)
USE_OFM_SCALE = _bits(8)
ROUNDING = _bits(14, 2)

# KERNEL_STRIDE
STRIDE_X_M1 = Field((0, 6, 7, 8))
STRIDE_Y_M1 = Field((1, 9, 10, 11))
PART_KERNEL_FIRST = _bits(2)
DILATION_X_M1 = _bits(3)
DILATION_Y_M1 = _bits(4)
SMALL_SUB_KERNELS = _bits(5)

# ACTIVATION
FUNCTION = _bits(0, 5)
FORCED_RANGE = _bits(12, 3)
FIRST_TABLE = 16  # function 16 + n is table n
BUILT_IN_FUNCTIONS = {3: "tanh", 4: "sigmoid"}
FORCED_RANGES = {2: (0, 255), 3: (-128, 127), 5: (-32768, 32767)}

# IFM2_BROADCAST
BROADCAST_AXES = (_bits(0), _bits(1), _bits(2))  # height, width, depth
SWAP_OPERANDS = _bits(6)
USE_SCALAR = _bits(7)

# DMA0_SRC_REGION and DMA0_DST_REGION
REGION = _bits(0, 3)
IN_SHRAM = _bits(8)
DIMENSIONS_M1 = _bits(9, 2)

ACCUMULATOR_BITS = {0: 32, 1: 40}  # by ACC_FORMAT


class Rounding(IntEnum):
    DOUBLE = 0  # TensorFlow Lite's two steps
    TRUNCATE = 1
    NATURAL = 2


class Upscale(IntEnum):
    NONE = 0
    REPEAT = 1
    ZEROS = 2


class ScaledOperand(IntEnum):
    """Which operand of ADD or SUB gets the 32-bit scale. With neither, both get 16-bit factors."""

    NEITHER = 0
    A = 1
    B = 2
