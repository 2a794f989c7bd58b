"""The page, and its section for one model."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from microkiln.compiler.interface.layer import Layer
from microkiln.compiler.lowering.program import Program
from microkiln.simulator import ethos_u
from microkiln.templates import Template
from microkiln.workflows.compiling.npu import streams_of
from microkiln.workflows.files.saving import save
from microkiln.workflows.report.arena import ArenaMap, arena_map
from microkiln.workflows.report.axes import ChartAxis, byte_axis, count_axis
from microkiln.workflows.report.layers import Row, hues_of, rows_of
from microkiln.workflows.report.tradeoff import Alternative
from microkiln.workflows.results import Difference, LayerFigures


@dataclass(frozen=True)
class Summary:
    """What heads a model's section. A tile has a name, a figure, its unit and a line below."""

    subtitle: str
    verdict: tuple[str, Sequence[str]]
    tiles: Sequence[tuple[str, str, str, str]]
    notes: Sequence[str]
    ram_name: str = "RAM"


@dataclass(frozen=True)
class _Page(Template):
    path = "report/page.html.j2"
    title: str
    body: str


@dataclass(frozen=True)
class _Section(Template):
    path = "report/model.html.j2"
    name: str
    summary: Summary
    hues: Mapping[str, str]
    rows: Sequence[Row]
    arena: ArenaMap
    timings: Mapping[Layer, ethos_u.StreamTiming]
    choices: Sequence[Alternative]
    byte_axis: Callable[[float], ChartAxis]
    count_axis: Callable[[float], ChartAxis]


def write_page(path: str | os.PathLike[str], title: str, body: str) -> None:
    """`body` is HTML that one of the report's templates made."""
    save(path, _Page(title, body).render())


def model_section(
    program: Program,
    summary: Summary,
    figures: Sequence[LayerFigures],
    timings: Mapping[Layer, ethos_u.StreamTiming],
    alternatives: Sequence[Alternative],
    wrong: Difference | None = None,
) -> str:
    rows, arena = rows_of(program, figures, wrong), arena_map(program, streams_of(program))
    name, hues = program.graph.name, hues_of(program)
    return _Section(name, summary, hues, rows, arena, timings, alternatives, byte_axis, count_axis).render()
