"""When each operation runs. It needs only the commands, so an estimate takes no data and no arithmetic."""

from collections.abc import Mapping, Sequence

from microkiln.boards.ethos_u.errors import bus_fault
from microkiln.boards.ethos_u.memories import MemoryMode, Route, System, default_system
from microkiln.boards.ethos_u.operations import CONSTANTS
from microkiln.boards.ethos_u.timeline import StreamTiming, Timeline
from microkiln.simulator.ethos_u.program import CommandStream


def estimate(
    program: CommandStream,
    mode: MemoryMode = MemoryMode.SHARED_SRAM,
    system: System | None = None,
    routes: Sequence[Route] | None = None,
) -> StreamTiming:
    """Times a compiled model's stream, by default on the configuration's usual system."""
    routes = routes or mode.routes(system or default_system(program.config))
    return time_program(program, dict(enumerate(routes)), routes[CONSTANTS])


def time_program(program: CommandStream, routes: Mapping[int, Route], command_route: Route) -> StreamTiming:
    """`routes` leads from each region to its memory."""
    if missing := program.regions - routes.keys():
        raise bus_fault(f"the stream uses region {min(missing)}, which leads to no memory")
    timeline = Timeline(program.config, routes, command_route)
    for step in program.steps:
        timeline.issue(step.offset, step.operation)
    timeline.fetch_commands(program.size)
    return timeline.result()
