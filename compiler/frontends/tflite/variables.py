"""Turns variables, which operators change in place, into the graph's states."""

from collections.abc import Mapping

from microkiln.compiler.ir.graph import State
from microkiln.compiler.ir.tensor import Array, Quantization, Tensor, TensorType


class Variables:
    """The variables' values within one graph."""

    def __init__(self, outer: "Variables | None" = None) -> None:
        self.initial: dict[Tensor, Array] = outer.initial if outer else {}
        self._is_nested = outer is not None
        self._on_entry: dict[Tensor, Tensor] = {}
        self._latest: dict[Tensor, Tensor] = {}
        self._assigned: list[Tensor] = []

    def nested(self) -> "Variables":
        """The same variables, as a branch or a loop's body sees them."""
        return Variables(self)

    def declare(self, name: str, initial: Array, quantization: Quantization | None = None) -> Tensor:
        """A new variable. The tensor stands for it, and is its value at the start of a run."""
        variable = Tensor(name, TensorType(initial.dtype.name, initial.shape, quantization))
        self.initial[variable] = initial
        return variable

    def __contains__(self, tensor: object) -> bool:
        return tensor in self.initial

    @property
    def used(self) -> list[Tensor]:
        return list(self._on_entry)

    def on_entry(self, variable: Tensor) -> Tensor:
        if variable not in self._on_entry:
            self._on_entry[variable] = Tensor(variable.name, variable.type) if self._is_nested else variable
        return self._on_entry[variable]

    def read(self, variable: Tensor) -> Tensor:
        return self._latest.get(variable) or self.on_entry(variable)

    def assign(self, variable: Tensor, value: Tensor) -> None:
        self.on_entry(variable)
        self._latest[variable] = value
        self._assigned.append(variable)

    def follow(self, replacements: Mapping[Tensor, Tensor]) -> None:
        """Replaces the values that were assigned since the last call by what they have become."""
        while self._assigned:
            value = self._latest[variable := self._assigned.pop()]
            self._latest[variable] = replacements.get(value, value)

    def is_unchanged(self, variable: Tensor) -> bool:
        return variable not in self._latest

    def states(self) -> tuple[State, ...]:
        return tuple(State(variable, self.read(variable), self.initial[variable]) for variable in self.used)
