"""Expressions that describe how a tensor is computed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from microkiln.compiler.ir.graph import Graph, Operator
from microkiln.compiler.ir.tensor import Tensor

Bindings = Mapping["Expression", Tensor]


class Expression(ABC):
    """An expression that is used twice must match the same tensor both times."""

    def bind(self, tensor: Tensor, graph: Graph, bound: Bindings) -> Iterator[Bindings]:
        """Every way to match `tensor` that agrees with `bound`."""
        if self not in bound:
            yield from ({**more, self: tensor} for more in self._bind(tensor, graph, bound))
        elif bound[self] is tensor:
            yield bound

    @abstractmethod
    def _bind(self, tensor: Tensor, graph: Graph, bound: Bindings) -> Iterator[Bindings]: ...

    def mistakes(self, attributes: Collection[str] = ()) -> Iterator[str]:
        """What keeps it from ever matching. `attributes` are those that an enclosing test asks for."""
        return iter(())

    def __or__(self, other: "Expression") -> "Expression":
        return Either((self, other))

    def optional(self, wrap: Callable[["Expression"], "Expression"]) -> "Expression":
        """`wrap(self)` where that matches, else `self`."""
        return wrap(self) | self

    def has_dtype(self, dtype: DTypeLike) -> "Expression":
        name = np.dtype(dtype).name
        return Where(self, lambda tensor, _: tensor.type.dtype == name)

    def has_shape(self, shape: Sequence[int | None]) -> "Expression":
        """None stands for any size."""

        def test(tensor: Tensor, _: Graph) -> bool:
            sizes = zip(shape, tensor.shape, strict=False)
            return len(shape) == len(tensor.shape) and all(wanted in (None, size) for wanted, size in sizes)

        return Where(self, test)

    def has_attr(self, attributes: Mapping[str, object]) -> "Expression":
        wanted = {name: tuple(value) if isinstance(value, list) else value for name, value in attributes.items()}

        def test(tensor: Tensor, graph: Graph) -> bool:
            node = graph.producers.get(tensor)
            return node is not None and all(getattr(node.op, name, None) == value for name, value in wanted.items())

        return Where(self, test, wanted)


@dataclass(frozen=True, eq=False)
class OperatorCall(Expression):
    """An operator's output. Call it with an expression per input, or leave the inputs open."""

    name: str
    arguments: tuple[Expression, ...] | None = None

    def __call__(self, *arguments: Expression) -> "OperatorCall":
        if not all(isinstance(argument, Expression) for argument in arguments):
            raise TypeError(f"the inputs of {self.name} must be expressions such as wildcard(), not {arguments}")
        return OperatorCall(self.name, arguments)

    def mistakes(self, attributes: Collection[str] = ()) -> Iterator[str]:
        kinds = {kind.name: kind for kind in _subclasses(Operator) if hasattr(kind, "name")}
        if self.name not in kinds:
            yield f"there is no operator {self.name}; there are {', '.join(sorted(kinds))}"
            return
        known = [each.name for each in sorted(fields(kinds[self.name]), key=lambda each: bool(each.kw_only))]
        arity = getattr(kinds[self.name], "arity", None)
        for name in set(attributes).difference(known):
            yield f"{self.name} has no attribute {name!r}; it has {', '.join(known) or 'none'}"
        if self.arguments is not None and arity not in (None, len(self.arguments)):
            yield f"{self.name} has {arity} inputs, not {len(self.arguments)}"
        for argument in self.arguments or ():
            yield from argument.mistakes()

    def _bind(self, tensor: Tensor, graph: Graph, bound: Bindings) -> Iterator[Bindings]:
        node = graph.producers.get(tensor)
        if node is None or node.op.name != self.name:
            return
        if self.arguments is None:
            yield bound
        elif len(self.arguments) == len(node.inputs):
            yield from _bind_all(self.arguments, node.inputs, graph, bound)


def _subclasses(kind: Any) -> Iterator[type[Operator]]:
    for child in kind.__subclasses__():
        yield child
        yield from _subclasses(child)


def _bind_all(
    expressions: Sequence[Expression], tensors: Sequence[Tensor], graph: Graph, bound: Bindings
) -> Iterator[Bindings]:
    if not expressions:
        yield bound
        return
    for more in expressions[0].bind(tensors[0], graph, bound):
        yield from _bind_all(expressions[1:], tensors[1:], graph, more)


class Anything(Expression):
    def _bind(self, tensor: Tensor, graph: Graph, bound: Bindings) -> Iterator[Bindings]:
        yield bound


@dataclass(frozen=True, eq=False)
class Either(Expression):
    choices: tuple[Expression, ...]

    def mistakes(self, attributes: Collection[str] = ()) -> Iterator[str]:
        return (mistake for choice in self.choices for mistake in choice.mistakes())

    def _bind(self, tensor: Tensor, graph: Graph, bound: Bindings) -> Iterator[Bindings]:
        for choice in self.choices:
            yield from choice.bind(tensor, graph, bound)


@dataclass(frozen=True, eq=False)
class Where(Expression):
    inner: Expression
    test: Callable[[Tensor, Graph], bool]
    attributes: Mapping[str, object] = field(default_factory=dict)  # the attributes that the test demands

    def mistakes(self, attributes: Collection[str] = ()) -> Iterator[str]:
        return self.inner.mistakes({*attributes, *self.attributes})

    def _bind(self, tensor: Tensor, graph: Graph, bound: Bindings) -> Iterator[Bindings]:
        if self.test(tensor, graph):
            yield from self.inner.bind(tensor, graph, bound)


def is_op(name: str) -> OperatorCall:
    """`name` is the operator's name in TensorFlow Lite, such as CONV_2D."""
    return OperatorCall(name)


def wildcard() -> Expression:
    return Anything()


def is_constant() -> Expression:
    return Where(Anything(), lambda tensor, _: tensor.is_constant)
