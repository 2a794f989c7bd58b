"""Graphs of any size, in the shapes that make a careless compiler quadratic or recursive."""

from collections.abc import Callable, Iterable, Iterator

import microkiln

TYPE = "int8[1,4,4,4] q(0.5, 0)"
POOL = 'MAX_POOL_2D({}) {{"size": [3, 3], "padding": [1, 1, 1, 1]}}'


def chain(size: int, *steps: str) -> Iterator[str]:
    """From %t0 to %t<size>, by each of the steps in turn."""
    return (f"%t{n + 1}: {TYPE} = {steps[n % len(steps)].format(f'%t{n}')}" for n in range(size))


def views(size: int) -> Iterator[str]:
    """Each is a slice of the one before."""
    yield f"input %v0: int32[{size + 1}]"
    for n in range(size):
        bounds = f'"begin": [1], "size": [{size - n}], "stride": [1]'
        yield f"%v{n + 1}: int32[{size - n}] = SLICE(%v{n}) {{{bounds}}}"
    yield f"output %v{size}"


def clamps(size: int) -> Iterator[str]:
    """Each can be fused only once the one before it has been."""
    yield from chain(size, POOL, *["RELU({})"] * size)
    yield f"output %t{size}"


def transposes(size: int) -> Iterator[str]:
    yield from chain(size, 'TRANSPOSE({}) {{"order": [0, 2, 3, 1]}}', "ADD({0}, {0})", "ABS({})")
    yield f"output %t{size}"


def concatenation(size: int) -> Iterator[str]:
    """One tensor has all those readers, too."""
    yield from (f"%p{n}: {TYPE} = ABS(%t0)" for n in range(size))
    parts = ", ".join(f"%p{n}" for n in range(size))
    yield f'%y: int8[{size},4,4,4] q(0.5, 0) = CONCATENATION({parts}) {{"axis": 0}}'
    yield "output %y"


def outputs(size: int) -> Iterator[str]:
    yield from chain(size, POOL)
    yield from (f"output %t{n + 1}" for n in range(size))


def states(size: int) -> Iterator[str]:
    for n in range(size):
        yield f"state %s{n}: {TYPE} = {[0] * 64}"
        yield f"%t{n + 1}: {TYPE} = MAXIMUM(%t{n}, %s{n})"
        yield f"next %s{n} = %t{n + 1}"
    yield f"output %t{size}"


def skips(size: int) -> Iterator[str]:
    """As in a U-Net, the first half's results are read again in reverse."""
    yield from chain(half := size // 2, POOL)
    yield from (f"%t{n + 1}: {TYPE} = ADD(%t{n}, %t{2 * half - n - 1})" for n in range(half, 2 * half))
    yield f"output %t{2 * half}"


SHAPES: dict[str, Callable[[int], Iterable[str]]] = {
    each.__name__: each for each in (views, clamps, transposes, concatenation, outputs, states, skips)
}


def graph_of(shape: str, size: int) -> microkiln.Graph:
    return microkiln.parse_graph("\n".join([f"input %t0: {TYPE}", *SHAPES[shape](size)]))
