"""The graph as rows, one for each layer, joined by lanes as in a history of commits."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from microkiln.compiler.interface.layer import Layer
from microkiln.compiler.interface.region import VIEW
from microkiln.compiler.ir.graph import Node
from microkiln.compiler.ir.tensor import Tensor
from microkiln.compiler.lowering.offloads import why_not
from microkiln.compiler.lowering.program import Program
from microkiln.workflows.results import Difference, LayerFigures
from microkiln.workflows.wording import layer_name, operator_numbers

PORT = "port"  # stands for a backend in the rows of inputs and outputs
_FIXED_HUES = {PORT: "plain", VIEW: "plain", "c": "amber", "ethos-u": "teal"}
_OTHER_HUES = ("violet", "rose")


@dataclass
class Row:
    """A row sits on `lane`. The `passing` lanes go by it, and the `joining` ones lead into it."""

    name: str
    target: str
    reads: Sequence[Tensor]
    writes: Sequence[Tensor]
    tensor: Tensor
    layer: Layer | None = None
    operators: str = ""
    macs: int = 0
    cycles: int | None = None
    reasons: Sequence[str] = ()
    is_wrong: bool = False
    lane: int = 0
    passing: list[int] = field(default_factory=list)
    joining: list[int] = field(default_factory=list)
    goes_on: bool = False


def hues_of(program: Program) -> Mapping[str, str]:
    """A colour for each backend. Built-in backends keep their colours from report to report."""
    hues = {program.cpu_backend: "blue"} | _FIXED_HUES
    others = dict.fromkeys(layer.target for layer in program.layers if layer.target not in hues)
    return hues | {name: _OTHER_HUES[index % len(_OTHER_HUES)] for index, name in enumerate(others)}


def rows_of(program: Program, figures: Sequence[LayerFigures], wrong: Difference | None) -> list[Row]:
    graph = program.graph
    rows = [Row(f"Input {i}", PORT, (), [port.tensor], port.tensor) for i, port in enumerate(graph.inputs)]
    for layer, whole in zip(program.layers, figures, strict=True):
        for nodes, part, cycles in _parts(layer, whole):
            writes = [tensor for node in nodes for tensor in node.outputs]
            row = Row(
                layer_name(part["name"], part["source_ops"]),
                layer.target,
                [tensor for node in nodes for tensor in node.inputs],
                writes,
                nodes[-1].outputs[0],
                layer,
                operator_numbers(part["source_ops"]),
                part["macs"],
                cycles,
                _reasons(program, layer) if part is whole else (),
            )
            if wrong and wrong["layer"] == layer.index:
                row.is_wrong = part is whole or not {*wrong["source_ops"]}.isdisjoint(part["source_ops"])
            rows.append(row)
    rows += [Row(f"Output {i}", PORT, [port.tensor], (), port.tensor) for i, port in enumerate(graph.outputs)]
    _lay_lanes(rows)
    return rows


def _parts(layer: Layer, whole: LayerFigures) -> Iterator[tuple[Sequence[Node], LayerFigures, int | None]]:
    """A stream's operators share its cycles, the driver's included, by their time on the NPU."""
    if "source_layers" not in whole:
        yield layer.region.nodes, whole, whole["cycles"]
        return
    scale = (whole["cycles"] or whole["npu_cycles"]) / whole["npu_cycles"]
    for node, part in zip(layer.region.nodes, whole["source_layers"], strict=True):
        yield [node], part, round(part["npu_cycles"] * scale)


def _reasons(program: Program, layer: Layer) -> list[str]:
    """Why each backend of higher priority did not take the layer."""
    refusing = [refusal.pattern.split(".")[0] for refusal in layer.region.refusals]
    wanted = ["ethos-u"] * bool(program.board.npu) + [program.cpu_backend] * (layer.target == "c")
    backends = (name for name in dict.fromkeys([*wanted, *refusing]) if name != layer.target or name in refusing)
    reasons = (
        f"Not {name}: {why_not(part, name) if name in refusing else 'it has no such kernel'}"
        for name in backends
        for part in layer.region.parts
    )
    return list(dict.fromkeys(reasons)) if layer.kernel else []


def _lay_lanes(rows: Sequence[Row]) -> None:
    producers = {tensor: position for position, row in enumerate(rows) for tensor in row.writes}
    sources = [{producers[t] for t in row.reads if producers.get(t, at) < at} for at, row in enumerate(rows)]
    last_reader = {producer: position for position, each in enumerate(sources) for producer in each}
    lanes: dict[int, int] = {}  # the open lanes, by the row at which each starts
    for position, row in enumerate(rows):
        row.joining = sorted(lanes[producer] for producer in sources[position])
        lanes = {producer: lane for producer, lane in lanes.items() if last_reader[producer] > position}
        row.passing = sorted(lanes.values())
        row.lane = next(lane for lane in (*row.joining, *range(len(lanes) + 1)) if lane not in row.passing)
        if position in last_reader:
            row.goes_on, lanes[position] = True, row.lane
