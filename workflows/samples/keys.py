"""Which of the given arrays is for which port."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from microkiln.compiler.ir.graph import Port
from microkiln.compiler.ir.tensor import Array
from microkiln.workflows.samples.arrays import Source
from microkiln.workflows.samples.tables import CLASS_COLUMNS

Arrays = Array | Sequence[ArrayLike] | Mapping[str, ArrayLike]
Sources = Sequence[Source] | Mapping[str, Callable[[], Source]]

CLASS_KEYS = (*CLASS_COLUMNS, "y", "Y")


def misleading_names(ports: Sequence[Port], side: str) -> list[str]:
    """Warns of ports that Keras named by their positions, and that the converter then reordered."""
    numbered = {f"{side}_{index}" for index in range(len(ports))}
    if numbered != {port.name for port in ports} or all(p.name == f"{side}_{i}" for i, p in enumerate(ports)):
        return []
    meanings = ", ".join(
        f"{side}_{i} is the model's {p.name!r} (tensor {p.tensor.name!r})" for i, p in enumerate(ports)
    )
    return [f"Keys go by position in the file, not by this model's own names: {meanings}."]


def sources_of(given: Arrays) -> Sources:
    if isinstance(given, Mapping):
        return {name: partial(Source.of, values) for name, values in given.items()}
    return [Source.of(values) for values in ([given] if isinstance(given, np.ndarray) else given)]


def of_archive(arrays: Mapping[str, Callable[[], Source]], ports: Sequence[Port], side: str) -> Sources:
    """`np.savez(f, X)` names its arrays arr_0 and so on, and `np.savez(f, X=X, y=y)` has only one that can be meant."""
    if any(name in arrays for port in ports for name in (port.name, port.tensor.name)):
        return arrays
    unnamed = [f"arr_{index}" for index in range(len(ports))]
    others = [name for name in arrays if name not in CLASS_KEYS]
    has_extra = side == "input" and set(others) == {*unnamed, (last := f"arr_{len(ports)}")}
    # The last array may then hold the classes.
    if has_extra and arrays[last]().shape[1:] != arrays["arr_0"]().shape[1:]:
        others.remove(last)
    if set(others) == set(unnamed):
        return [arrays[name]() for name in unnamed]
    if side == "input" and len(others) == len(ports) == 1 and not others[0].startswith(("input_", "output_")):
        return [arrays[others[0]]()]
    return arrays


def by_port(given: Sources, ports: Sequence[Port], side: str) -> Sequence[Source]:
    if not isinstance(given, Mapping):
        if len(given) != len(ports):
            raise ValueError(f"the model has {len(ports)} {side}s, so it needs as many arrays, not {len(given)}")
        return given
    chosen = []
    for index, port in enumerate(ports):
        keys = list(dict.fromkeys([f"{side}_{index}", port.name, port.tensor.name]))
        # Keras calls a model's first input "input_1", so a full set of names outranks the numbering.
        if all(other.name in given for other in ports) and f"{side}_0" not in given:
            keys = [port.name]
        if not (present := [key for key in keys if key in given]):
            raise ValueError(f"no array is called {' or '.join(map(repr, keys))}; there are {sorted(given)}")
        chosen.append(given[present[0]]())
    return chosen
