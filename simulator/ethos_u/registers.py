"""The command registers, and the operations that they describe."""

from enum import IntEnum
from typing import TypeVar

from microkiln.boards.ethos_u import fields
from microkiln.boards.ethos_u.commands import Command, Opcode
from microkiln.boards.ethos_u.configs import NpuConfig
from microkiln.boards.ethos_u.errors import corrupt_stream, unmodelled
from microkiln.boards.ethos_u.fields import Rounding, ScaledOperand, Upscale
from microkiln.boards.ethos_u.geometry import Shape, ceil_div
from microkiln.boards.ethos_u.operations import (
    SHRAM,
    BinaryOperands,
    DmaOp,
    FeatureMap,
    KernelOp,
    Kind,
    NpuAxis,
    NpuOutput,
    NpuWindow,
    Scale,
    ShramLayout,
    Span,
)
from microkiln.boards.ethos_u.shram import table_address

_Choice = TypeVar("_Choice", bound=IntEnum)

# The table's size in bytes, by the output's element size and forced range.
_TABLE_BYTES = {(1, 0): 256, (2, 0): 2048, (4, 3): 1024}


class Registers:
    """Values last from one operation to the next. To use one that the stream never set is an error, since on silicon
    it would hold whatever the previous stream left."""

    def __init__(self, config: NpuConfig) -> None:
        self._config = config
        self._commands: dict[str, Command] = {}

    def set(self, command: Command) -> None:
        self._commands[command.opcode.name] = command

    def kernel(self, start: Command) -> KernelOp:
        try:
            kind = Kind((start.opcode, start.parameter))
        except ValueError:
            raise corrupt_stream(f"{start.opcode.name} has no mode {start.parameter}") from None
        ofm = self._feature_map("OFM", self._shape("OFM"))
        window = NpuWindow() if kind.is_elementwise else self._window()
        height, width = (
            ceil_div(axis.unpadded_reach(outputs), window.zoom)
            for axis, outputs in ((window.y, ofm.shape.height), (window.x, ofm.shape.width))
        )
        if min(height, width) < 1:
            raise corrupt_stream("the padding leaves no input")
        if kind.is_elementwise and self._value("IFM_UPSCALE"):
            raise unmodelled("upscaling in an elementwise operation")
        depth = self._count("IFM_DEPTH") if kind.sums_channels else ofm.shape.depth
        ifm2 = self._second_input(ofm.shape) if kind.is_binary else None
        cores = self._cores()
        streams = ("", "1")[: min(cores, ofm.shape.depth)] if kind.has_weights else ()
        return KernelOp(
            kind=kind,
            ifm=self._feature_map("IFM", Shape(height, width, depth)),
            ofm=ofm,
            block=self._shape("OFM_BLK"),
            layout=ShramLayout(
                self._value("IFM_IB_END"), self._value("AB_START"), self._value("IFM2_IB_START") if ifm2 else None
            ),
            window=window,
            ifm2=ifm2,
            operands=self._operands(kind) if kind.is_binary else BinaryOperands(),
            output=self._output_stage(kind, ofm),
            weights=tuple(self._span("WEIGHT", core) for core in streams),
            scales=tuple(self._span("SCALE", core) for core in streams),
            cores=cores,
            part_kernel_first=kind is Kind.CONV and bool(fields.PART_KERNEL_FIRST.get(self._value("KERNEL_STRIDE"))),
            accumulator_bits=32 if kind.is_elementwise else self._accumulator_bits(),
            blockdep=self._value("BLOCKDEP") & 3,
        )

    def transfer(self) -> DmaOp:
        source, target = self._value("DMA0_SRC_REGION"), self._value("DMA0_DST_REGION")
        if fields.IN_SHRAM.get(source):
            raise unmodelled("DMA out of SHRAM")
        dimensions = 1 + fields.DIMENSIONS_M1.get(target)
        if fields.DIMENSIONS_M1.get(source) or dimensions > 2:
            raise unmodelled("3D DMA, or 2D DMA that gathers")
        if dimensions == 2 and (fields.IN_SHRAM.get(target) or not self._config.is_u65):
            raise corrupt_stream("only an Ethos-U65 has 2D DMA, and not into SHRAM")
        rows, skip = (self._value("DMA0_SIZE0"), self._stride("DMA0_SKIP0")) if dimensions == 2 else (1, 0)
        length = self._address("DMA0_LEN")
        if not rows * length:
            raise corrupt_stream("a transfer of no bytes")
        region = SHRAM if fields.IN_SHRAM.get(target) else fields.REGION.get(target)
        return DmaOp(
            Span(fields.REGION.get(source), self._address("DMA0_SRC"), rows * length),
            Span(region, self._address("DMA0_DST"), length),
            rows,
            skip,
        )

    def _feature_map(self, name: str, shape: Shape) -> FeatureMap:
        precision = self._value(f"{name}_PRECISION")
        size_log2 = (fields.OUTPUT_SIZE_LOG2 if name == "OFM" else fields.INPUT_SIZE_LOG2).get(precision)
        signed, layout = bool(fields.SIGNED.get(precision)), fields.LAYOUT.get(precision)
        if size_log2 > 2 or layout > 1 or (size_log2 == 2 and not signed):
            raise corrupt_stream(f"{name}_PRECISION {precision:#x} names no type or layout")
        return FeatureMap(
            region=fields.REGION.get(self._value(f"{name}_REGION")),
            shape=shape,
            element_bytes=1 << size_log2,
            signed=signed,
            bricks=bool(layout),
            zero_point=self._sample(f"{name}_ZERO_POINT", signed or size_log2 == 0),
            bases=tuple(self._address(f"{name}_BASE{tile}") for tile in range(4)),
            width0=self._count(f"{name}_WIDTH0"),
            height0=self._count(f"{name}_HEIGHT0"),
            height1=self._count(f"{name}_HEIGHT1"),
            stride_y=self._stride(f"{name}_STRIDE_Y"),
            stride_x=self._stride(f"{name}_STRIDE_X"),
            stride_c=self._stride(f"{name}_STRIDE_C"),
        )

    def _second_input(self, shape: Shape) -> FeatureMap | None:
        broadcast = self._value("IFM2_BROADCAST")
        if fields.USE_SCALAR.get(broadcast):
            return None
        sizes = (1 if axis.get(broadcast) else size for axis, size in zip(fields.BROADCAST_AXES, shape, strict=True))
        return self._feature_map("IFM2", Shape(*sizes))

    def _window(self) -> NpuWindow:
        word = self._value("KERNEL_STRIDE")
        if fields.SMALL_SUB_KERNELS.get(word):
            raise unmodelled("4x4 sub-kernels")

        def axis(size: str, stride: fields.Field, dilation: fields.Field, *sides: str) -> NpuAxis:
            before, after = (self._value(f"IFM_PAD_{side}") for side in sides)
            if stride.get(word) > 2:
                raise unmodelled("strides above 3")
            return NpuAxis(self._count(size), stride.get(word) + 1, dilation.get(word) + 1, before, after)

        return NpuWindow(
            axis("KERNEL_HEIGHT", fields.STRIDE_Y_M1, fields.DILATION_Y_M1, "TOP", "BOTTOM"),
            axis("KERNEL_WIDTH", fields.STRIDE_X_M1, fields.DILATION_X_M1, "LEFT", "RIGHT"),
            _choose(Upscale, self._value("IFM_UPSCALE")),
        )

    def _operands(self, kind: Kind) -> BinaryOperands:
        broadcast, precision = self._value("IFM2_BROADCAST"), self._value("IFM_PRECISION")
        scalar, swapped = None, bool(fields.SWAP_OPERANDS.get(broadcast))
        if fields.USE_SCALAR.get(broadcast):
            signed = bool(fields.SIGNED.get(self._value("IFM2_PRECISION")))
            scalar = self._sample("IFM2_SCALAR", signed) - self._sample("IFM2_ZERO_POINT", signed)
        if kind not in (Kind.ADD, Kind.SUB):
            return BinaryOperands(scalar, swapped)
        scaled = _choose(ScaledOperand, fields.SCALED_OPERAND.get(precision))
        factor_b = self._command("OPB_SCALE").data & 0xFFFF if scaled is ScaledOperand.NEITHER else 1
        rounding = _choose(Rounding, fields.ROUNDING.get(precision))
        return BinaryOperands(scalar, swapped, scaled, self._scale("OPA_SCALE"), factor_b, rounding)

    def _output_stage(self, kind: Kind, ofm: FeatureMap) -> NpuOutput:
        precision, activation = self._value("OFM_PRECISION"), self._value("ACTIVATION")
        function, forced = fields.FUNCTION.get(activation), fields.FORCED_RANGE.get(activation)
        if function in fields.BUILT_IN_FUNCTIONS:
            raise unmodelled(f"the built-in {fields.BUILT_IN_FUNCTIONS[function]}")
        slot = function - fields.FIRST_TABLE
        if (function and not 0 <= slot < 8) or (forced and forced not in fields.FORCED_RANGES):
            raise corrupt_stream(f"ACTIVATION {activation:#x} names no function or range")

        if forced and ofm.element_bytes < 4:
            raise unmodelled("a forced range on an output of less than 32 bits")

        clamp = table = None
        if forced or ofm.element_bytes < 4:
            values = 1 << 8 * ofm.element_bytes
            natural = (-values // 2, values // 2 - 1) if ofm.signed else (0, values - 1)
            low, high = fields.FORCED_RANGES.get(forced, natural)
            minimum, maximum = (self._sample(name, high < 0x8000) for name in ("ACTIVATION_MIN", "ACTIVATION_MAX"))
            clamp = max(low, minimum), min(high, maximum)
            if clamp[0] > clamp[1]:
                raise corrupt_stream(f"the activation range {minimum} to {maximum} is empty")
        if function:
            size = _TABLE_BYTES.get((ofm.element_bytes, forced))
            if size is None or (ofm.element_bytes == 2 and not ofm.signed):
                raise unmodelled(f"a table on this {8 * ofm.element_bytes}-bit output, with forced range {forced}")
            table = Span(SHRAM, table_address(self._config, slot), size)
        scale = self._scale("OFM_SCALE") if fields.USE_OFM_SCALE.get(precision) else None
        unselected = self._scale("OFM_SCALE") if kind.is_elementwise and scale is None else Scale()
        return NpuOutput(_choose(Rounding, fields.ROUNDING.get(precision)), scale, clamp, table, unselected)

    def _cores(self) -> int:
        cores = 1 + self._commands.get("PARALLEL_MODE", Command(Opcode.PARALLEL_MODE)).parameter
        if cores > self._config.cores:
            raise corrupt_stream(
                f"PARALLEL_MODE asks for {cores} cores, and {self._config.name} has {self._config.cores}"
            )
        return cores

    def _accumulator_bits(self) -> int:
        bits = fields.ACCUMULATOR_BITS.get(self._value("ACC_FORMAT"))
        if bits is None:
            raise unmodelled("16-bit floating-point accumulators")
        return bits

    def _span(self, name: str, core: str) -> Span:
        region = fields.REGION.get(self._value(f"{name}_REGION"))
        return Span(region, self._address(f"{name}{core}_BASE"), self._command(f"{name}{core}_LENGTH").data)

    def _command(self, name: str) -> Command:
        if name not in self._commands:
            raise corrupt_stream(f"the operation needs {name}, which was never set")
        return self._commands[name]

    def _value(self, name: str) -> int:
        return self._command(name).parameter

    def _count(self, name: str) -> int:
        return self._value(f"{name}_M1") + 1

    def _shape(self, name: str) -> Shape:
        return Shape(*(self._count(f"{name}_{axis}") for axis in ("HEIGHT", "WIDTH", "DEPTH")))

    def _sample(self, name: str, signed: bool) -> int:
        return _signed(self._value(name), 16) if signed else self._value(name)

    def _scale(self, name: str) -> Scale:
        command = self._command(name)
        return Scale(command.data, command.parameter & 63)

    def _address(self, name: str) -> int:
        command = self._command(name)
        return (command.parameter << 32 | command.data) % (1 << self._config.address_bits)

    def _stride(self, name: str) -> int:
        return _signed(self._address(name), self._config.address_bits)


def _signed(value: int, bits: int) -> int:
    return value - (value >> bits - 1 << bits)


def _choose(choices: type[_Choice], value: int) -> _Choice:
    try:
        return choices(value)
    except ValueError:
        raise corrupt_stream(f"there is no {choices.__name__} mode {value}") from None
