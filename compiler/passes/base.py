"""A pass takes a valid graph and returns a valid graph. Calling it checks that, and tells the instruments."""

from collections.abc import Callable, Iterable, Iterator

from microkiln.compiler.ir.graph import Graph
from microkiln.compiler.ir.verifier import InvalidGraph, verify
from microkiln.compiler.passes.context import PassContext, PassInfo
from microkiln.errors import InternalError, Refusal

Transform = Callable[[Graph], Graph]


class Pass:
    def __init__(self, name: str, transform: Transform, opt_level: int = 0, required: Iterable["Pass"] = ()) -> None:
        self.required: tuple[Pass, ...] = _checked(required)
        self.info: PassInfo = PassInfo(name, opt_level, tuple(step.info.name for step in self.required))
        self._transform = transform

    def names(self) -> Iterator[str]:
        """Its own name, and those of all the passes that it may run."""
        yield self.info.name
        for step in self.required:
            yield from step.names()

    def __call__(self, graph: Graph) -> Graph:
        context = PassContext.current()
        if self.info.name not in context.required_pass:
            answers = [instrument.should_run(graph, self.info) for instrument in context.instruments]
            if not all(answer is None or answer for answer in answers):
                return graph
        for instrument in context.instruments:
            instrument.run_before_pass(graph, self.info)
        context.depth += 1
        try:
            result = self._transform(graph)
        finally:
            context.depth -= 1
        if not isinstance(result, Graph):
            raise InternalError("broken-pass", f"pass {self.info.name} returned {result!r}, not a graph")
        if result is not graph:
            try:
                verify(result)
            except InvalidGraph as error:
                raise InternalError("broken-pass", f"pass {self.info.name} broke the graph: {error}") from None
        for instrument in context.instruments:
            instrument.run_after_pass(result, self.info)
        return result


class Sequential(Pass):
    """Runs those of its passes that the current context enables."""

    def __init__(self, passes: Iterable[Pass], opt_level: int = 0, name: str = "sequential") -> None:
        super().__init__(name, self._run_each, opt_level)
        self.passes = _checked(passes)

    def names(self) -> Iterator[str]:
        yield from super().names()
        for step in self.passes:
            yield from step.names()

    def _run_each(self, graph: Graph) -> Graph:
        for step in self.passes:
            if PassContext.current().enables(step.info):
                graph = _with_prerequisites(step, graph)
        return graph


def _with_prerequisites(step: Pass, graph: Graph) -> Graph:
    """A prerequisite runs even if it is disabled."""
    for earlier in step.required:
        graph = _with_prerequisites(earlier, graph)
    return step(graph)


def _checked(passes: Iterable[Pass]) -> tuple[Pass, ...]:
    listed = tuple(passes)
    for step in listed:
        if not isinstance(step, Pass):
            raise Refusal("bad-extension", f"{step!r} is no pass; make one with @graph_pass() or @rewrite(...)")
    return listed


def graph_pass(opt_level: int = 0, required: Iterable[Pass] = ()) -> Callable[[Transform], Pass]:
    """Makes a function a pass of the same name."""
    return lambda transform: Pass(transform.__name__, transform, opt_level, required)
