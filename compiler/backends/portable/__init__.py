"""The portable backend: plain C99 for every operator, on any core.

The tuned backends build on its `averaging`, `maths`, `tables`, `products` and `recurrent`.
"""

from collections.abc import Callable, Sequence

from microkiln.boards import Board
from microkiln.compiler import ops
from microkiln.compiler.backends.base import Backend
from microkiln.compiler.backends.portable import (
    custom,
    detection,
    elementwise,
    gru,
    indexing,
    lstm,
    matmul,
    movement,
    pointwise,
    ranking,
    reductions,
    resize,
    signal,
    svdf,
    tables,
    vectors,
    windows,
)
from microkiln.compiler.interface.kernel import Kernel
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ops.binary import Elementwise
from microkiln.compiler.ops.convolution import Weighted
from microkiln.compiler.ops.custom import Custom
from microkiln.compiler.ops.detection import DetectionPostProcess
from microkiln.compiler.ops.gru import Gru
from microkiln.compiler.ops.indexing import DynamicUpdateSlice, Indexed
from microkiln.compiler.ops.lstm import UnidirectionalSequenceLstm
from microkiln.compiler.ops.matmul import BatchMatmul
from microkiln.compiler.ops.movement import Movement
from microkiln.compiler.ops.normalization import Normalization
from microkiln.compiler.ops.pointwise import Pointwise
from microkiln.compiler.ops.pooling import Pool
from microkiln.compiler.ops.ranking import TopkV2
from microkiln.compiler.ops.rearrange import Rearrangement
from microkiln.compiler.ops.reductions import Reduction
from microkiln.compiler.ops.resize import ResizeBilinear, Sampling
from microkiln.compiler.ops.sums import Cumsum
from microkiln.compiler.ops.svdf import Svdf
from microkiln.compiler.patterns import Pattern, is_op

_FAMILIES: dict[type, Callable[[Region], Kernel]] = {
    BatchMatmul: matmul.lower,
    ops.Copy: movement.lower_copy,
    Cumsum: reductions.lower_cumsum,
    Custom: custom.lower,
    DetectionPostProcess: detection.lower,
    DynamicUpdateSlice: indexing.lower_update,
    Elementwise: elementwise.lower,
    Gru: gru.lower,
    Indexed: indexing.lower_indexed,
    Movement: movement.lower_boxes,
    Normalization: vectors.lower,
    Pointwise: pointwise.lower,
    Pool: windows.lower_pool,
    Rearrangement: movement.lower_rearrangement,
    Reduction: reductions.lower,
    ResizeBilinear: resize.lower_bilinear,
    Sampling: resize.lower_sampling,
    ops.Softmax: vectors.lower,
    Svdf: svdf.lower,
    TopkV2: ranking.lower,
    UnidirectionalSequenceLstm: lstm.lower,
    Weighted: windows.lower_weighted,
    **signal.FAMILIES,
}
_LOWERINGS = {
    name: lower for name, op in ops.OPERATORS.items() for family, lower in _FAMILIES.items() if issubclass(op, family)
}


class PortableC(Backend):
    name = "c"
    can_round_once = True
    is_cpu = True

    def patterns(self) -> Sequence[Pattern]:
        return [*(Pattern(name.lower(), is_op(name)) for name in _LOWERINGS), tables.PATTERN]

    def lower(self, region: Region, board: Board) -> Kernel:
        if tables.is_table(region):
            return tables.lower(region)
        return _LOWERINGS[region.root.op.name](region)
