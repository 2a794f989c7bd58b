"""The recurrent layers that a tuned backend can lower here too, with a `Multiply` of its own."""

from collections.abc import Callable

from microkiln.compiler.backends.portable import lstm, svdf
from microkiln.compiler.backends.portable.products import Multiply
from microkiln.compiler.interface.kernel import Kernel
from microkiln.compiler.interface.region import Region
from microkiln.compiler.ops.lstm import UnidirectionalSequenceLstm
from microkiln.compiler.ops.svdf import Svdf

LOWERINGS: dict[str, Callable[[Region, Multiply], Kernel]] = {
    UnidirectionalSequenceLstm.name: lstm.lower,
    Svdf.name: svdf.lower,
}
