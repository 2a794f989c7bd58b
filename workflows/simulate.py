"""Builds a program with the harness, and runs samples through it on an engine."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from microkiln.boards.device import DeviceModel
from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.program import Program
from microkiln.compiler.project.firmware import GUARD_BYTES, LINKER_SCRIPT
from microkiln.errors import CheckFailed
from microkiln.simulator.coherence import watch_cache
from microkiln.simulator.fences import Fences, Trespass, writable_sections
from microkiln.simulator.host import HostLibrary
from microkiln.simulator.image import Image
from microkiln.simulator.machine import Machine
from microkiln.simulator.profiler import Profiler, Step
from microkiln.simulator.semihosting import Semihost
from microkiln.simulator.toolchain import Toolchain
from microkiln.workflows.emulators import choose_engine, devices_of
from microkiln.workflows.harness import (
    FROM_THE_START,
    Harnessed,
    Sequencing,
    Simulation,
    instruction_limit,
    npu_scratch,
)
from microkiln.workflows.on_qemu import simulate_on_qemu
from microkiln.workflows.progress import Progress, silent
from microkiln.workflows.samples.arrays import Spool

_HOST_BATCH = 32


def simulate(
    program: Program,
    inputs: Sequence[Array | Spool],
    toolchain: Toolchain,
    *,
    engine: str | None = None,
    trace: bool = False,
    sequencing: Sequencing = FROM_THE_START,
    timeout: float | None = None,
    progress: Progress = silent,
) -> Simulation:
    """With `trace` every layer's output comes back too, and the figures include the cost of sending it."""
    engine = choose_engine(program.board, engine)
    devices = devices_of(program.backends, program.board, engine)

    def attempt(trace: bool, checks_steps: bool) -> Simulation:
        progress("Building")
        harnessed = Harnessed(program, toolchain, trace, sequencing)
        if engine == "host":
            return _on_host(harnessed, _load(harnessed), inputs, progress)
        arrays = [each[:] for each in inputs]
        if engine == "qemu":
            return simulate_on_qemu(program, harnessed, arrays, timeout, progress)
        return _on_unicorn(program, harnessed, devices, arrays, trace, checks_steps, timeout, progress)

    try:
        return attempt(trace, False)
    except Trespass:
        # Looking after every layer takes time, so only a second attempt does so, to name the one at fault.
        devices = devices_of(program.backends, program.board, engine)
        attempt(trace or engine != "unicorn", True)
        raise


def load_on_host(
    program: Program, toolchain: Toolchain, *, trace: bool = False
) -> Callable[[Sequence[Array]], Simulation]:
    """Builds once, for any number of calls. Each starts with the state reset."""
    devices_of(program.backends, program.board, "host")
    harnessed = Harnessed(program, toolchain, trace)
    return partial(_on_host, harnessed, _load(harnessed))


def _load(harnessed: Harnessed) -> HostLibrary:
    with harnessed.written() as folder:
        return HostLibrary(harnessed.toolchain.library(folder, harnessed.sources))


def _on_host(
    harnessed: Harnessed, library: HostLibrary, inputs: Sequence[Array | Spool], progress: Progress = silent
) -> Simulation:
    """A few samples at a time, which bounds the memory."""
    count, parts = len(inputs[0]) if inputs else 1, []
    with library.lock:
        for start in range(0, count, _HOST_BATCH):
            progress("Running", start, count)
            batch, size = harnessed.skipping(start), min(_HOST_BATCH, count - start)
            request = batch.request([each[start : start + size] for each in inputs])
            parts.append(batch.decode(library.exchange(request, size * harnessed.record.itemsize), size))
    return Simulation(
        [np.concatenate(pieces) for pieces in zip(*(part.outputs for part in parts), strict=True)],
        {tensor: np.concatenate([part.traced[tensor] for part in parts]) for tensor in parts[0].traced},
    )


def _on_unicorn(
    program: Program,
    harnessed: Harnessed,
    devices: Sequence[DeviceModel],
    inputs: Sequence[Array],
    is_traced: bool,
    checks_steps: bool,
    timeout: float | None,
    progress: Progress,
) -> Simulation:
    with harnessed.written() as folder:
        path = harnessed.toolchain.firmware(folder, harnessed.sources, LINKER_SCRIPT)
        image, variables = Image.read(path), writable_sections(path)
    count, guarded = len(inputs[0]) if inputs else 1, image.variables["guarded"]
    progress("Emulating", 0, count)
    semihost = Semihost({"input": harnessed.request(inputs), "output": b""})
    scratch = npu_scratch(program, image)
    machine = Machine(program.board, image, semihost, protect_flash=True, buffers=scratch, devices=devices)
    watch_cache(machine)
    bound = None if is_traced else program.stack_bytes
    fences = Fences(machine, program.entry, guarded, GUARD_BYTES, variables, bound, checks_steps)
    steps = [Step(program.symbol(layer), str(layer), instruction_limit(layer)) for layer in program.steps]
    profiler = Profiler(machine, program.entry, steps, fences, lambda done: progress("Emulating", done, count))
    try:
        machine.run(timeout)
    except CheckFailed as failure:
        raise fences.breach or failure from None
    simulation = harnessed.decode(semihost.files["output"].getvalue(), count)
    return replace(simulation, profiles=profiler.profiles, footprint=image.footprint)
