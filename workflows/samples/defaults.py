"""The samples of a run that was given no inputs."""

import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice, tee

import numpy as np

from microkiln.compiler.ir.graph import Graph
from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.numerics.default_samples import COUNT, default_count, default_samples
from microkiln.compiler.numerics.noise import seeded_inputs
from microkiln.compiler.numerics.tolerance import errors_of
from microkiln.compiler.reference import Reference
from microkiln.errors import CheckFailed
from microkiln.workflows.results import Outputs
from microkiln.workflows.samples import Samples, SampleSet

_PIECE_BYTES, _LEAST_PIECE = 1 << 22, 16  # White noise is made so many bytes, or at least so many samples, at a time.


def inputs_beside(expect: Samples | None) -> Samples | None:
    """The inputs that came with the expected outputs, if any did."""
    if isinstance(expect, Outputs):
        return expect.inputs
    if isinstance(expect, str | os.PathLike):
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(expect) as archive:
            return expect if "input_0.npy" in archive.namelist() else None
    return expect if isinstance(expect, Mapping) and "input_0" in expect else None


def chosen_samples(graph: Graph, count: int | None, seed: int, expected: SampleSet | None) -> Iterator[Sequence[Array]]:
    """Expected outputs that came without inputs are of the default samples or of white noise, whichever fits them."""
    samples, again = tee(default_samples(graph, seed))
    if not expected:
        return islice(samples, count or default_count(graph, again))
    noise, same_noise = tee(_white_noise(graph, count := count or len(expected), seed))
    is_noise = not graph.has_reference or _distance(graph, same_noise, expected) < _distance(graph, again, expected)
    return noise if is_noise else islice(samples, count)


def _white_noise(graph: Graph, count: int, seed: int) -> Iterator[Sequence[Array]]:
    """It depends only on the inputs' types and the seed, and stored outputs rely on its never changing."""
    step = max(_LEAST_PIECE, _PIECE_BYTES // sum((port.tensor.type.nbytes for port in graph.inputs), 1))
    for start in range(0, count, step):
        arrays = seeded_inputs(graph, size := min(step, count - start), seed + (start << 64))
        yield from ([each[position, ...] for each in arrays] for position in range(size))


def _distance(graph: Graph, samples: Iterator[Sequence[Array]], expected: SampleSet) -> float:
    """Between the reference's outputs and the expected ones, over the first few samples."""
    reference, wanted = Reference(graph), zip(*expected.arrays(0, COUNT), strict=True)
    try:
        pairs = [
            pair
            for theirs, inputs in zip(wanted, samples, strict=False)
            for pair in zip(reference.evaluate(inputs), map(np.asarray, theirs), strict=True)
        ]
    except CheckFailed:
        return np.inf
    return float(sum(errors_of(*pair).sum() for pair in pairs))
