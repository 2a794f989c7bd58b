"""From operations to commands. A register that already has its value is not written again."""

import struct
from collections.abc import Iterable

from microkiln.boards.ethos_u import fields
from microkiln.boards.ethos_u.commands import Command, Opcode
from microkiln.boards.ethos_u.configs import NpuConfig
from microkiln.boards.ethos_u.operations import DmaOp, FeatureMap, KernelOp, Kind, Operation, Scale
from microkiln.boards.ethos_u.shram import TABLE_SLOT_BYTES, table_address

_INT16 = (-32768, 32767)
_FORCE_INT8 = 3
_OPCODES = {opcode.name: (opcode.value, opcode.has_data) for opcode in Opcode}


class Encoder:
    def __init__(self, config: NpuConfig) -> None:
        self._config = config
        self._values: dict[str, int] = {}
        self.stream = bytearray()
        if config.is_u65:
            self._set(PARALLEL_MODE=config.cores - 1)

    def add(self, operation: Operation) -> int:
        """Returns the offset of the command that starts it."""
        if isinstance(operation, KernelOp):
            self._kernel(operation)
            start = Command(*operation.kind.value)
        elif isinstance(operation, DmaOp):
            source, target = operation.source, operation.target
            self._set(DMA0_SRC_REGION=source.region, DMA0_SRC=source.offset, DMA0_LEN=source.length)
            self._set(DMA0_DST_REGION=target.region, DMA0_DST=target.offset)
            start = Command(Opcode.DMA_START)
        else:
            start = Command(Opcode.DMA_WAIT if operation.for_transfers else Opcode.KERNEL_WAIT, operation.remaining)
        self.stream += start.encode()
        return len(self.stream) - start.size

    def finish(self) -> bytes:
        return bytes(self.stream + Command(Opcode.STOP, 0xFFFF).encode())

    def _kernel(self, kernel: KernelOp) -> None:
        operands, block, shape, layout = kernel.operands, kernel.block, kernel.ofm.shape, kernel.layout
        self._feature_map("IFM_", kernel.ifm)
        self._set(
            IFM_DEPTH_M1=kernel.ifm.shape.depth - 1,
            IFM_PRECISION=_precision(kernel.ifm, fields.INPUT_SIZE_LOG2) | fields.SCALED_OPERAND.put(operands.scaled),
            IFM_UPSCALE=kernel.window.upscale,
            IFM_IB_END=layout.input_end,
            AB_START=layout.accumulator_start,
            ACC_FORMAT=kernel.accumulator_bits == 40,
            BLOCKDEP=kernel.blockdep,
        )
        self._feature_map("OFM_", kernel.ofm)
        for prefix, (height, width, depth) in (("OFM_", shape), ("OFM_BLK_", block)):
            self._set(prefix, HEIGHT_M1=height - 1, WIDTH_M1=width - 1, DEPTH_M1=depth - 1)
        self._output_stage(kernel)
        if not kernel.kind.is_elementwise:
            self._window(kernel)
        if kernel.kind.is_binary:
            self._second_operand(kernel)
        for name, spans in (("WEIGHT", kernel.weights), ("SCALE", kernel.scales)):
            if spans:
                self._set(name, _REGION=spans[0].region, _BASE=spans[0].offset, _LENGTH=spans[0].length)
            if spans and kernel.cores > 1:  # a core with no channels gets no bytes
                self._set(f"{name}1", _BASE=spans[-1].offset, _LENGTH=spans[-1].length * (len(spans) > 1))

    def _feature_map(self, prefix: str, image: FeatureMap) -> None:
        self._set(prefix, REGION=image.region, ZERO_POINT=image.zero_point)
        self._set(prefix, BASE0=image.bases[0], BASE1=image.bases[1], BASE2=image.bases[2], BASE3=image.bases[3])
        self._set(prefix, HEIGHT0_M1=image.height0 - 1, HEIGHT1_M1=image.height1 - 1, WIDTH0_M1=image.width0 - 1)
        self._set(prefix, STRIDE_Y=image.stride_y, STRIDE_X=image.stride_x, STRIDE_C=image.stride_c)

    def _output_stage(self, kernel: KernelOp) -> None:
        output, activation = kernel.output, 0
        precision = _precision(kernel.ofm, fields.OUTPUT_SIZE_LOG2) | fields.ROUNDING.put(output.rounding)
        if output.scale:
            precision |= fields.USE_OFM_SCALE.put(1)
        if not kernel.kind.has_weights:  # Vela sets a scale of 1 even where OFM_PRECISION does not select it
            self._set(OFM_SCALE=_scale(output.scale or Scale()))
        if output.table:
            activation = fields.FIRST_TABLE + (output.table.offset - table_address(self._config)) // TABLE_SLOT_BYTES
            activation |= fields.FORCED_RANGE.put(_FORCE_INT8 if kernel.ofm.element_bytes == 4 else 0)
        low, high = output.clamp or _INT16
        self._set(OFM_PRECISION=precision, ACTIVATION=activation, ACTIVATION_MIN=low, ACTIVATION_MAX=high)

    def _window(self, kernel: KernelOp) -> None:
        y, x = kernel.window.y, kernel.window.x
        self._set("IFM_PAD_", TOP=y.pad_before, BOTTOM=y.pad_after, LEFT=x.pad_before, RIGHT=x.pad_after)
        steps = fields.STRIDE_Y_M1.put(y.stride - 1) | fields.STRIDE_X_M1.put(x.stride - 1)
        steps |= fields.DILATION_Y_M1.put(y.dilation - 1) | fields.DILATION_X_M1.put(x.dilation - 1)
        steps |= fields.PART_KERNEL_FIRST.put(kernel.part_kernel_first)
        self._set("KERNEL_", HEIGHT_M1=y.size - 1, WIDTH_M1=x.size - 1, STRIDE=steps)

    def _second_operand(self, kernel: KernelOp) -> None:
        operands, second = kernel.operands, kernel.ifm2
        broadcast = fields.SWAP_OPERANDS.put(operands.swapped)
        if second:
            assert kernel.layout.input2_start is not None
            self._feature_map("IFM2_", second)
            self._set(IFM2_IB_START=kernel.layout.input2_start)
            for axis, own, full in zip(fields.BROADCAST_AXES, second.shape, kernel.ofm.shape, strict=True):
                broadcast |= axis.put(own < full)
        else:
            assert operands.scalar is not None
            self._set(IFM2_SCALAR=operands.scalar, IFM2_ZERO_POINT=0)
            broadcast |= fields.USE_SCALAR.put(1)
        self._set(IFM2_BROADCAST=broadcast, IFM2_PRECISION=_precision(second or kernel.ifm, fields.INPUT_SIZE_LOG2))
        if kernel.kind in (Kind.ADD, Kind.SUB):
            self._set(OPA_SCALE=_scale(operands.scale_a), OPB_SCALE=0 if operands.scaled else operands.factor_b)

    def _set(self, prefix: str = "", /, **values: int) -> None:
        for suffix, value in values.items():
            if self._values.get(name := prefix + suffix) != value:
                self._values[name] = value
                code, has_data = _OPCODES[name]
                if has_data:
                    self.stream += struct.pack("<HHI", code, value >> 32, value & 0xFFFFFFFF)
                else:
                    self.stream += struct.pack("<HH", code, value & 0xFFFF)


def encode(config: NpuConfig, operations: Iterable[Operation]) -> bytes:
    encoder = Encoder(config)
    for operation in operations:
        encoder.add(operation)
    return encoder.finish()


def _precision(image: FeatureMap, size: fields.Field) -> int:
    return fields.SIGNED.put(image.signed) | size.put(image.element_bytes // 2) | fields.LAYOUT.put(image.bricks)


def _scale(scale: Scale) -> int:
    return scale.shift << 32 | scale.multiplier
