"""What an operation moves over the buses."""

from dataclasses import dataclass

from microkiln.boards.ethos_u.configs import NpuConfig
from microkiln.boards.ethos_u.geometry import Shape, ceil_div, round_up
from microkiln.boards.ethos_u.memories import MemoryTiming
from microkiln.boards.ethos_u.operations import BRICK_DEPTH, SHRAM, DmaOp, FeatureMap, KernelOp, Span
from microkiln.boards.ethos_u.shram import SUB_KERNEL, input_block


@dataclass(frozen=True)
class Traffic:
    """`size` bytes to or from a region, in runs of `run` neighbouring bytes, or in one stream if that is None."""

    region: int
    is_write: bool
    size: int
    run: int | None = None

    def cycles(self, memory: MemoryTiming) -> float:
        """How long it keeps the memory busy."""
        waste = 1 if self.run is None else max(1, memory.burst_bytes / self.run)
        return self.size * waste / memory.bytes_per_cycle

    def delay(self, memory: MemoryTiming) -> float:
        """How long it takes when nothing hides the latency."""
        return self.cycles(memory) + (memory.write_latency if self.is_write else memory.read_latency)

    def beats(self, config: NpuConfig) -> int:
        return ceil_div(self.size, min(config.beat_bytes, self.run or config.beat_bytes))


def read_traffic(feature_map: FeatureMap, block: Shape, elements: int) -> Traffic:
    """The traffic of reading that many elements, block by block."""
    if feature_map.bricks:
        run = BRICK_DEPTH * block.width
    else:
        run = block.depth * (block.width if block.depth == feature_map.shape.depth else 1)
    return Traffic(feature_map.region, False, elements * feature_map.element_bytes, run * feature_map.element_bytes)


def write_traffic(kernel: KernelOp, elements: int) -> Traffic:
    """Results leave each core a brick at a time, so only bricks and shallow maps make long runs."""
    ofm, block = kernel.ofm, kernel.block
    if ofm.bricks:
        run = BRICK_DEPTH * block.width * kernel.cores
    elif block.depth == ofm.shape.depth <= BRICK_DEPTH:
        run = block.depth * block.width
    else:
        run = min(block.depth, BRICK_DEPTH * kernel.cores)
    return Traffic(ofm.region, True, elements * ofm.element_bytes, run * ofm.element_bytes)


def stored_depth(feature_map: FeatureMap, depth: int) -> int:
    return round_up(depth, BRICK_DEPTH) if feature_map.bricks else depth


def kernel_traffic(config: NpuConfig, kernel: KernelOp) -> list[Traffic]:
    """Nothing is kept between blocks: each fetches its own input, and each position all the weights."""
    ifm, ofm, window = kernel.ifm, kernel.ofm, kernel.window
    block = input_block(config, kernel)
    blocks = ofm.shape.tiled(kernel.block)
    traffic = [write_traffic(kernel, ofm.shape.area * stored_depth(ofm, ofm.shape.depth))]
    if kernel.kind.is_elementwise:
        for source in kernel.inputs:
            # A broadcast input is fetched again by each block along the axes that it lacks.
            height, width, depth = map(max, source.shape, blocks)
            elements = height * width * stored_depth(source, depth)
            traffic.append(read_traffic(source, block, elements))
        return traffic
    sub_kernels = ceil_div(window.y.size, SUB_KERNEL) * ceil_div(window.x.size, SUB_KERNEL)
    passes = sub_kernels * (blocks.volume if kernel.kind.sums_channels else blocks.area)
    traffic.append(
        read_traffic(ifm, block, passes * block.clipped(ifm.shape).area * stored_depth(ifm, ifm.shape.depth))
    )
    return traffic + [Traffic(span.region, False, span.length * blocks.area) for span in kernel.weights + kernel.scales]


def transfer_traffic(transfer: DmaOp) -> list[Traffic]:
    ends: list[tuple[Span, bool]] = [(transfer.source, False), (transfer.target, True)]
    return [Traffic(span.region, is_write, transfer.source.length) for span, is_write in ends if span.region != SHRAM]
