"""One compilation of an image's models, and how much memory it lacks."""

from dataclasses import dataclass, replace
from functools import cached_property

from microkiln.boards import Memory
from microkiln.compiler.interface.cost import Goal
from microkiln.compiler.lowering.program import Program
from microkiln.compiler.project.bundle import Bundle
from microkiln.compiler.project.firmware import harness
from microkiln.workflows.compiling.fitting import bounds
from microkiln.workflows.compiling.fitting.bounds import Sizes
from microkiln.workflows.compiling.fitting.building import Built, build_to_measure


@dataclass(frozen=True)
class Shortage:
    memory: Memory
    needed: int

    @property
    def excess(self) -> int:
        return self.needed - self.memory.size


@dataclass(frozen=True)
class Attempt:
    """It builds an image only to answer what the bounds on its size cannot."""

    bundle: Bundle
    goal: Goal  # it has the user's limits, however the models' own goals were tightened

    @property
    def ram(self) -> int:
        return ram_of(*self.bundle.programs)

    @property
    def over_ram_limit(self) -> int:
        return 0 if self.goal.ram_limit is None else max(0, self.ram - self.goal.ram_limit)

    @cached_property
    def over_flash_limit(self) -> int:
        """A lower bound on the bytes by which the flash limit is exceeded."""
        limit, constants = self.goal.flash_limit, self.bundle.pool_bytes["constants"]
        if limit is None or bounds.footprint_at_most(self.bundle) <= limit:
            return 0
        return max(0, (constants if constants > limit else self.bare.footprint) - limit)

    @property
    def is_within_limits(self) -> bool:
        return not (self.over_ram_limit or self.over_flash_limit)

    @property
    def pool_memories(self) -> set[Memory]:
        assert self.bundle.placement
        return {self.bundle.board.ram, *self.bundle.placement[1:]}

    @property
    def missing_ram(self) -> int:
        if not self.is_within_limits:
            return self.over_ram_limit
        return max((each.excess for each in self.shortages if each.memory in self.pool_memories), default=0)

    @property
    def missing_flash(self) -> int:
        if not self.is_within_limits:
            return self.over_flash_limit
        return max((each.excess for each in self.shortages if each.memory not in self.pool_memories), default=0)

    @property
    def lacks_only_ram(self) -> bool:
        """If so, smaller kernels would not help."""
        if not self.is_within_limits:
            return False
        assert self.bundle.placement
        return not {each.memory for each in self.shortages} & {self.bundle.board.flash, self.bundle.placement.constants}

    @cached_property
    def bare(self) -> Built:
        """The image without a self-test. For one model, this is the image that `run` measures."""
        first, *others = self.bundle.programs
        return build_to_measure(self.without_self_test().bundle, None if others else harness(first))

    @cached_property
    def bare_shortages(self) -> list[Shortage]:
        return [] if self._surely_fits else _shortages(bounds.at_least(self.bundle)) or _shortages(self.bare.sizes)

    @cached_property
    def shortages(self) -> list[Shortage]:
        """The memories that overflow in the bare image, or else in a project's firmware with its self-test."""
        if self._surely_fits or self.bare_shortages:
            return self.bare_shortages
        if not _shortages(self.bare.sizes + bounds.self_test_at_most(self.bundle, self.bare.footprint)):
            return []
        return _shortages(build_to_measure(self.bundle).sizes)

    def without_self_test(self) -> "Attempt":
        return replace(self, bundle=replace(self.bundle, has_self_test=False))

    @cached_property
    def _surely_fits(self) -> bool:
        return self.bundle.board.is_host or not _shortages(bounds.at_most(self.bundle))


def ram_of(*programs: Program) -> int:
    """The bytes that --ram-limit counts. Models run one at a time, so they share all RAM but their states."""
    stack = max(program.stack_bytes for program in programs)
    driver = sum({each.name: each.static_bytes for program in programs for each in program.backends}.values())
    return pools_of(*programs) + sum(program.plan.state_bytes for program in programs) + stack + driver


def pools_of(*programs: Program) -> int:
    return max(each.plan.arena_bytes for each in programs) + max(each.plan.fast_bytes for each in programs)


def _shortages(sizes: Sizes) -> list[Shortage]:
    return [Shortage(memory, size) for memory, size in sizes.items() if size > memory.size]
