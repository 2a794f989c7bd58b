"""Follows a model's layers by their functions' addresses, so the code that is measured is the code that ships."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from microkiln.errors import InternalError
from microkiln.simulator.emulator.guards import Guards
from microkiln.simulator.emulator.machine import Machine
from microkiln.simulator.ethos_u import Job


@dataclass(frozen=True)
class LayerFunction:
    symbol: str
    label: str
    instruction_limit: int  # past this, the layer is taken to be in an endless loop


@dataclass(frozen=True)
class Profile:
    """One call of the entry function. The steps' cycles add up to the total."""

    instructions: int
    cycles: int | None
    step_cycles: Sequence[int] | None
    stack_bytes: int
    slept: int  # how many of the cycles the core was asleep
    step_jobs: Sequence[Sequence[Job]]  # what each step ran on the NPU
    step_device_cycles: Sequence[int]
    step_instructions: Sequence[int] = ()


class Profiler:
    def __init__(
        self,
        machine: Machine,
        entry: str,
        steps: Sequence[LayerFunction],
        guards: Guards,
        on_return: Callable[[int], None],
    ) -> None:
        """A step may be entered many times in a call. `on_return` is told how many calls are done."""
        self._guards = guards
        self.profiles: list[Profile] = []
        self._machine, self._counter, self._steps, self._on_return = machine, machine.counter, steps, on_return
        self._step: int | None = None
        self._step_cycles: list[int] = []
        self._step_instructions: list[int] = []
        self._step_jobs: list[Sequence[Job]] = []
        self._step_device_cycles: list[int] = []
        self._call_slept = self._first_job = self._device_mark = 0
        self._call_instructions = self._call_cycles = self._instruction_mark = self._mark = 0
        self._watch(entry, self._enter)
        for index, step in enumerate(steps):
            self._watch(step.symbol, partial(self._begin_step, index))
        machine.checks.append(self._check_limit)

    def _watch(self, symbol: str, callback: Callable[[], None]) -> None:
        if symbol not in self._machine.image.functions:
            raise InternalError("toolchain", f"the image has no function {symbol}, so it cannot be profiled")
        self._counter.watch(self._machine.image.functions[symbol].start, callback)

    def _enter(self) -> None:
        machine = self._machine
        self._guards.before_call()
        self._call_instructions = self._instruction_mark = self._counter.instructions
        self._step_instructions = [0] * len(self._steps)
        self._call_cycles = self._mark = self._counter.cycles or 0
        self._call_slept = self._counter.slept
        self._step_cycles, self._step_jobs = [0] * len(self._steps), [()] * len(self._steps)
        self._step_device_cycles, self._device_mark = [0] * len(self._steps), machine.device_cycles
        self._counter.watch(machine.return_address, self._leave)

    def _begin_step(self, index: int) -> None:
        self._end_step()
        self._step, self._machine.layer = index, self._steps[index].label
        self._first_job = len(self._machine.npu_jobs)

    def _end_step(self) -> None:
        if self._step is not None:
            self._guards.after_step(self._steps[self._step].label)
            now = self._counter.cycles or 0
            self._step_cycles[self._step] += now - self._mark
            self._step_jobs[self._step] = (*self._step_jobs[self._step], *self._machine.npu_jobs[self._first_job :])
            self._step_instructions[self._step] += self._counter.instructions - self._instruction_mark
            self._instruction_mark = self._counter.instructions
            worked = self._machine.device_cycles
            self._step_device_cycles[self._step] += worked - self._device_mark
            self._device_mark = worked
            self._step, self._machine.layer, self._mark = None, None, now

    def _leave(self) -> None:
        self._end_step()
        cycles = self._counter.cycles
        self.profiles.append(
            Profile(
                self._counter.instructions - self._call_instructions,
                None if cycles is None else cycles - self._call_cycles,
                None if cycles is None else self._step_cycles,
                self._guards.after_call(),
                self._counter.slept - self._call_slept,
                self._step_jobs,
                self._step_device_cycles,
                self._step_instructions,
            )
        )
        self._on_return(len(self.profiles))

    def _check_limit(self) -> None:
        spent = self._counter.instructions - self._instruction_mark
        if self._step is not None and spent > (limit := self._steps[self._step].instruction_limit):
            what = f"an endless loop ({spent:,} instructions in one layer, above its limit of {limit:,})"
            raise self._machine.failure("timeout", what, self._counter.block_address)
