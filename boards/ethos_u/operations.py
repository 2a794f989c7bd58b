"""What the registers say when an operation starts: the terms of the SHRAM rules and the timing formulas."""

from dataclasses import dataclass
from enum import Enum

from microkiln.boards.ethos_u.commands import Opcode
from microkiln.boards.ethos_u.fields import Rounding, ScaledOperand, Upscale
from microkiln.boards.ethos_u.geometry import Shape, ceil_div

REGIONS = 8
CONSTANTS, ARENA, FAST = 0, 1, 2  # how a compiled model uses the regions
SHRAM = 0x103  # stands in for a region in transfers to the NPU's own memory
BRICK_DEPTH = 16
SCALE_RECORD_BYTES = 10  # per output channel: a signed 40-bit bias, a 32-bit multiplier and a 6-bit shift


class Kind(Enum):
    """A kernel operation, as the opcode and parameter that start it."""

    CONV = Opcode.CONV, 0
    DEPTHWISE = Opcode.DEPTHWISE, 0
    MAX_POOL = Opcode.POOL, 0
    AVERAGE_POOL = Opcode.POOL, 1
    CHANNEL_SUM = Opcode.POOL, 2
    MUL = Opcode.ELEMENTWISE, 0
    ADD = Opcode.ELEMENTWISE, 1
    SUB = Opcode.ELEMENTWISE, 2
    MIN = Opcode.ELEMENTWISE, 3
    MAX = Opcode.ELEMENTWISE, 4
    LRELU = Opcode.ELEMENTWISE, 5
    ABS = Opcode.ELEMENTWISE, 6
    CLZ = Opcode.ELEMENTWISE, 7
    SHR = Opcode.ELEMENTWISE, 8
    SHL = Opcode.ELEMENTWISE, 9

    @property
    def is_elementwise(self) -> bool:
        return Opcode(self.value[0]) is Opcode.ELEMENTWISE

    @property
    def is_binary(self) -> bool:
        return self.is_elementwise and self not in (Kind.LRELU, Kind.ABS, Kind.CLZ)

    @property
    def has_weights(self) -> bool:
        return self in (Kind.CONV, Kind.DEPTHWISE)

    @property
    def sums_channels(self) -> bool:
        """Whether each output reads every input channel, and not only its own."""
        return self in (Kind.CONV, Kind.CHANNEL_SUM)


@dataclass(frozen=True)
class Span:
    region: int
    offset: int
    length: int


@dataclass(frozen=True)
class FeatureMap:
    """A tensor in up to four tiles. Columns from `width0` on are in tiles 1 and 3; rows from `height0` on (`height1`
    on the right) are in tiles 2 and 3."""

    region: int
    shape: Shape
    element_bytes: int
    signed: bool
    bricks: bool
    zero_point: int
    bases: tuple[int, ...]
    width0: int
    height0: int
    height1: int
    stride_y: int
    stride_x: int
    stride_c: int  # the distance between bricks


@dataclass(frozen=True)
class NpuAxis:
    """How a window moves along rows or along columns. `size` is the dilated size."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    pad_before: int = 0
    pad_after: int = 0

    @property
    def taps(self) -> int:
        return ceil_div(self.size, self.dilation)

    def reach(self, outputs: int) -> int:
        """The positions that so many outputs cover, padding included."""
        return (outputs - 1) * self.stride + self.size

    def unpadded_reach(self, outputs: int) -> int:
        return self.reach(outputs) - self.pad_before - self.pad_after


@dataclass(frozen=True)
class NpuWindow:
    y: NpuAxis = NpuAxis()
    x: NpuAxis = NpuAxis()
    upscale: Upscale = Upscale.NONE

    @property
    def taps(self) -> int:
        return self.y.taps * self.x.taps

    @property
    def zoom(self) -> int:
        return 1 if self.upscale is Upscale.NONE else 2

    @property
    def is_padded(self) -> bool:
        return any(axis.pad_before or axis.pad_after for axis in (self.y, self.x))


@dataclass(frozen=True)
class Scale:
    multiplier: int = 1
    shift: int = 0


@dataclass(frozen=True)
class BinaryOperands:
    """How a binary operation takes its inputs. A and B are meant after any swap."""

    scalar: int | None = None  # in place of a second feature map, less its zero point
    swapped: bool = False
    scaled: ScaledOperand = ScaledOperand.NEITHER
    scale_a: Scale = Scale()
    factor_b: int = 1
    rounding: Rounding = Rounding.DOUBLE


@dataclass(frozen=True)
class NpuOutput:
    rounding: Rounding = Rounding.DOUBLE
    scale: Scale | None = None  # OFM_SCALE, where the operation uses it
    clamp: tuple[int, int] | None = None  # None only for a 32-bit output, which then gets no zero point either
    table: Span | None = None
    unselected_scale: Scale = Scale()  # OFM_SCALE, where an elementwise operation does not ask for it


@dataclass(frozen=True)
class ShramLayout:
    """Where an operation's buffers lie in the SHRAM, as bank numbers."""

    input_end: int
    accumulator_start: int
    input2_start: int | None = None


@dataclass(frozen=True)
class KernelOp:
    kind: Kind
    ifm: FeatureMap
    ofm: FeatureMap
    block: Shape
    layout: ShramLayout
    window: NpuWindow = NpuWindow()
    ifm2: FeatureMap | None = None
    operands: BinaryOperands = BinaryOperands()
    output: NpuOutput = NpuOutput()
    weights: tuple[Span, ...] = ()  # one for each core that has output channels
    scales: tuple[Span, ...] = ()
    cores: int = 1
    part_kernel_first: bool = False
    accumulator_bits: int = 32
    blockdep: int = 0

    @property
    def inputs(self) -> tuple[FeatureMap, ...]:
        return (self.ifm,) if self.ifm2 is None else (self.ifm, self.ifm2)

    @property
    def macs(self) -> int:
        """Useful work for the MAC array, which pooling uses too."""
        if self.kind.is_elementwise:
            return 0
        return self.ofm.shape.volume * self.window.taps * (self.ifm.shape.depth if self.kind.sums_channels else 1)


@dataclass(frozen=True)
class DmaOp:
    """A DMA copy. It reads `source` in one run, and writes `rows` runs like `target`, with `skip` bytes between."""

    source: Span
    target: Span
    rows: int = 1
    skip: int = 0


@dataclass(frozen=True)
class Wait:
    """Blocks the stream until at most `remaining` transfers, or kernels, are unfinished."""

    for_transfers: bool
    remaining: int


Operation = KernelOp | DmaOp | Wait
