"""From a .tflite operator and its options to one of ours."""

from collections.abc import Callable
from functools import partial

from microkiln.compiler import ops
from microkiln.compiler.frontends.tflite import arithmetic, choices, custom, movement, recurrent
from microkiln.compiler.frontends.tflite.attributes import read_builtin, with_inputs
from microkiln.compiler.frontends.tflite.builtins import BUILTINS
from microkiln.compiler.frontends.tflite.entry import Converted, Entry
from microkiln.compiler.frontends.tflite.vela import segment
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ops.checks import require

ETHOS_U = "CUSTOM:ethos-u"


def convert(name: str, entry: Entry) -> list[Node]:
    """The nodes' outputs still have the shapes that the file gives. Raises InvalidNode for what cannot be imported."""
    if name.startswith("CUSTOM:") and name not in NAMES:
        return custom.unknown(name, entry)
    require(name in NAMES, "this operator is not supported")
    require(entry.outputs, "it has no output")
    if name in _EXPANSIONS:
        return _EXPANSIONS[name](entry)
    op, operands = _CONVERTERS[name](entry)
    # Where Vela's plan moves the data, a command stream may count on the old place being free.
    if isinstance(op, ops.Reshape) and (planned := entry.allocation) and planned.inputs[0] != planned.outputs[0]:
        op = ops.Copy(op.shape)
    return [Node(op, operands, tuple(entry.outputs))]


_CONVERTERS: dict[str, Callable[[Entry], Converted]] = {ETHOS_U: segment, **movement.CONVERTERS}

# These may give several nodes. An operator's own function takes the place of its row.
_EXPANSIONS: dict[str, Callable[[Entry], list[Node]]] = {
    **{
        name: partial(read_builtin, row, complete=arithmetic.COMPLETIONS.get(name, with_inputs))
        for name, row in BUILTINS.items()
    },
    **arithmetic.EXPANSIONS,
    **choices.EXPANSIONS,
    **movement.EXPANSIONS,
    **recurrent.EXPANSIONS,
    **custom.EXPANSIONS,
}
NAMES = frozenset([*_CONVERTERS, *_EXPANSIONS])
