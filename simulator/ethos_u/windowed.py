"""Convolution and pooling, up to the output's zero point."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, reduce
from itertools import product

import numpy as np
from numpy.typing import NDArray

from microkiln.boards.ethos_u.configs import NpuConfig
from microkiln.boards.ethos_u.errors import corrupt_weights, unmodelled
from microkiln.boards.ethos_u.fields import Upscale
from microkiln.boards.ethos_u.operations import SCALE_RECORD_BYTES, KernelOp, Kind
from microkiln.boards.ethos_u.weight_order import PADDING, WeightOrder
from microkiln.simulator.ethos_u.footprint import Ints
from microkiln.simulator.ethos_u.output_stage import apply_ofm_scale, require_unit_scale, rescale
from microkiln.simulator.ethos_u.weights import decode_weights

_BELOW_ANY_INPUT = -(1 << 40)


def convolve(
    config: NpuConfig, kernel: KernelOp, values: Ints, weights: Sequence[bytes], scales: Sequence[bytes]
) -> Ints:
    """`weights` and `scales` hold one stream for each core."""
    if kernel.ifm.element_bytes == 4 or kernel.output.scale is not None:
        raise unmodelled("a convolution with 32-bit input, or scaled by OFM_SCALE")
    if kernel.block.depth % config.micro_block.depth:
        raise unmodelled(f"the order of weights for a block depth of {kernel.block.depth}")
    channels = kernel.ofm.shape.depth
    filters = np.zeros((channels, kernel.window.taps, 1 if kernel.kind is Kind.DEPTHWISE else values.shape[2]))
    records = np.zeros((3, channels), np.int64)
    for core, (weight_stream, scale_stream) in enumerate(zip(weights, scales, strict=True)):
        own = _filters(weight_stream, WeightOrder.of(config, kernel, core))
        filters[core :: kernel.cores] = own.reshape(len(own), *filters.shape[1:])
        records[:, core :: kernel.cores] = _scale_records(scale_stream, len(own))

    # Doubles hold every sum exactly, and have fast matrix products.
    acc = np.zeros(kernel.ofm.shape)
    for tap, view in enumerate(_taps(kernel, values)):
        if kernel.kind is Kind.DEPTHWISE:
            acc += view * filters[:, tap, 0]
        else:
            acc += (view.astype(np.float64).reshape(-1, view.shape[2]) @ filters[:, tap].T).reshape(acc.shape)
    bias, multiplier, shift = records
    return rescale(_accumulated(kernel, acc.astype(np.int64)) + bias, multiplier, shift, kernel.output.rounding)


def pool(kernel: KernelOp, values: Ints) -> Ints:
    window = kernel.window
    if window.upscale is Upscale.ZEROS or window.y.dilation > 1 or window.x.dilation > 1:
        raise unmodelled("pooling with dilation or inserted zeros")
    if kernel.kind is Kind.MAX_POOL:
        require_unit_scale(kernel, "max pooling")
        return reduce(np.maximum, _taps(kernel, values, _BELOW_ANY_INPUT))
    if kernel.kind is Kind.CHANNEL_SUM:
        if kernel.ofm.shape.depth > 1:
            raise unmodelled("a channel sum with several output channels")
        values = values.sum(axis=2, keepdims=True)
    acc = _accumulated(kernel, reduce(np.add, _taps(kernel, values)))
    if kernel.kind is Kind.AVERAGE_POOL and window.is_padded:
        require_unit_scale(kernel, "padded average pooling")
        counts = np.maximum(reduce(np.add, _taps(kernel, np.ones_like(values[..., :1]))), 1)
        averages: Ints = np.sign(acc) * ((2 * np.abs(acc) + counts) // (2 * counts))
        return averages
    if kernel.output.scale is None:
        raise unmodelled("an unpadded sum that does not use OFM_SCALE")
    return apply_ofm_scale(kernel, acc)


def _taps(kernel: KernelOp, values: Ints, padding: int = 0) -> Iterator[Ints]:
    """For each position in the window, row by row, the input that every output sees there."""
    y, x, (height, width, _) = kernel.window.y, kernel.window.x, kernel.ofm.shape
    if kernel.window.upscale is not Upscale.NONE:
        values = values.repeat(2, axis=0).repeat(2, axis=1)[: y.unpadded_reach(height), : x.unpadded_reach(width)]
    if kernel.window.upscale is Upscale.ZEROS:
        values[1::2] = values[:, 1::2] = 0
    if kernel.window.is_padded:
        padded = np.full((y.reach(height), x.reach(width), values.shape[2]), padding)
        padded[y.pad_before :, x.pad_before :][: values.shape[0], : values.shape[1]] = values
        values = padded
    for row, column in product(range(0, y.size, y.dilation), range(0, x.size, x.dilation)):
        yield values[row :: y.stride, column :: x.stride][:height, :width]


def _accumulated(kernel: KernelOp, acc: Ints) -> Ints:
    limit = 1 << kernel.accumulator_bits - 1
    if acc.min() < -limit or acc.max() >= limit:
        raise unmodelled(f"a sum that overflows its {kernel.accumulator_bits}-bit accumulator")
    return acc


@lru_cache(maxsize=512)  # stripes of one layer, and later inferences, use the same weights
def _filters(stream: bytes, order: WeightOrder) -> NDArray[np.int16]:
    indices = order.indices()
    weights = decode_weights(stream, limit=indices.size)
    if weights.size < indices.size:
        raise corrupt_weights(f"the stream holds {weights.size} weights, and the operation takes {indices.size}")
    real = indices != PADDING
    if weights[~real].any():
        raise corrupt_weights("a weight in the padding is not zero, so the stream was made for another shape or block")
    filters = np.zeros(order.shape, np.int16)
    filters.ravel()[indices[real]] = weights[real]
    return filters


def _scale_records(stream: bytes, channels: int) -> tuple[Ints, Ints, Ints]:
    """Each channel's bias, multiplier and shift."""
    if len(stream) < channels * SCALE_RECORD_BYTES:
        raise corrupt_weights(f"{len(stream)} bytes of scales are too few for {channels} channels")
    records = np.frombuffer(stream, "<u4,i1,<u4,u1", channels)
    bias_low, bias_high, multiplier, shift = (records[f"f{index}"].astype(np.int64) for index in range(4))
    return bias_high << 32 | bias_low, multiplier, shift & 63
