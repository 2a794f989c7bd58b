"""The built-in instruments."""

import time
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from microkiln.compiler.ir.graph import Graph
from microkiln.compiler.ir.printer import print_graph
from microkiln.compiler.numerics.noise import seeded_inputs
from microkiln.compiler.passes.context import PassContext, PassInfo, PassInstrument, pass_names
from microkiln.compiler.reference import trace, value_of
from microkiln.errors import CheckFailed, printable


@dataclass
class _Timed:
    name: str
    start: int = field(default_factory=time.perf_counter_ns)
    total: int = 0
    inner: list["_Timed"] = field(default_factory=list)

    def lines(self, depth: int, whole: int) -> Iterator[str]:
        for run in self.inner:
            own = run.total - sum(inner.total for inner in run.inner)
            shares = f"{run.total / max(whole, 1):.2%}; {run.total / max(self.total, 1):.2%}"
            yield "\t" * depth + f"{run.name}: {run.total // 1000}us [{own // 1000}us] ({shares})\n"
            yield from run.lines(depth + 1, whole)


class PassTimingInstrument(PassInstrument):
    """Leaving the context erases the times, so call `render` inside it."""

    def __init__(self) -> None:
        self._running = [_Timed("")]

    def run_before_pass(self, graph: Graph, info: PassInfo) -> None:
        del self._running[PassContext.current().depth + 1 :]  # drops the passes that an exception ended
        self._running.append(_Timed(info.name))

    def run_after_pass(self, graph: Graph, info: PassInfo) -> None:
        del self._running[PassContext.current().depth + 2 :]
        run = self._running.pop()
        run.total = time.perf_counter_ns() - run.start
        self._running[-1].inner.append(run)

    def exit_pass_ctx(self) -> None:
        self._running = [_Timed("")]

    def render(self) -> str:
        """A line for each run, indented by its nesting: total time, [its own], (share of all; share of its parent)."""
        root, *unfinished = self._running
        if unfinished and PassContext.current().depth:
            raise RuntimeError(f"the times cannot be rendered while pass {unfinished[-1].name} is running")
        if not root.inner:
            warnings.warn("no pass has been timed in this context", stacklevel=2)
        root.total = sum(run.total for run in root.inner)
        return "".join(root.lines(0, root.total))


class PassPrintingInstrument(PassInstrument):
    """Prints the graph, without its constants' values, around the passes named. The name `all` stands for each."""

    def __init__(self, before: Iterable[str] | None = None, after: Iterable[str] | None = None) -> None:
        self.before, self.after = pass_names(before), pass_names(after)

    def run_before_pass(self, graph: Graph, info: PassInfo) -> None:
        if self.before & {info.name, "all"}:
            _show(f"Print IR before: {info.name}", graph)

    def run_after_pass(self, graph: Graph, info: PassInfo) -> None:
        if self.after & {info.name, "all"}:
            _show(f"Print IR after: {info.name}", graph)


def _show(title: str, graph: Graph) -> None:
    print(title, *map(printable, print_graph(graph, constants=False).split("\n")), sep="\n")


class PassCheckingInstrument(PassInstrument):
    """Runs the reference on seeded samples around each pass, and stops at the first that changes a result.

    It also compares the inner tensors that the pass kept, since many classifiers answer the same to all noise.
    """

    def __init__(self, samples: int = 3, seed: int = 0) -> None:
        self.samples, self.seed = samples, seed
        self._given: list[Graph] = []

    def run_before_pass(self, graph: Graph, info: PassInfo) -> None:
        self._given.append(graph)

    def run_after_pass(self, graph: Graph, info: PassInfo) -> None:
        before = self._given.pop()
        if graph is not before and (change := next(self._changes(before, graph), None)):
            raise CheckFailed("pass-changed-result", f"pass {info.name} is the first to change a result: {change}")

    def exit_pass_ctx(self) -> None:
        self._given.clear()

    def _changes(self, before: Graph, after: Graph) -> Iterator[str]:
        for ports in ("inputs", "outputs"):
            if [p.tensor.type for p in getattr(before, ports)] != [p.tensor.type for p in getattr(after, ports)]:
                yield f"the model's {ports} have other types"
        if not (before.has_reference and after.has_reference):
            return
        arrays = seeded_inputs(before, self.samples, self.seed)
        for inputs in ([array[sample] for array in arrays] for sample in range(self.samples)):
            try:
                old = trace(before, inputs)
            except CheckFailed:  # the sample is outside the model's domain
                continue
            new = trace(after, inputs)
            pairs = [(f"tensor {tensor.name!r}", old[tensor], new[tensor]) for tensor in new if tensor in old]
            for a, b in zip(before.outputs, after.outputs, strict=True):
                pairs.append((f"output {a.name!r}", value_of(a.tensor, old), value_of(b.tensor, new)))
            for what, expected, found in pairs:
                if wrong := np.count_nonzero((expected != found) & ~(np.isnan(expected) & np.isnan(found))):
                    yield f"{wrong} of the {found.size} values of {what} differ"
