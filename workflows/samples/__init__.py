"""Inputs and expected outputs as users give them, made into one array per port with a leading axis of samples."""

import math
import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from microkiln.compiler.ir.graph import Graph, Port
from microkiln.compiler.ir.tensor import Array
from microkiln.compiler.noise import seeded_inputs
from microkiln.workflows.samples import images, tables
from microkiln.workflows.samples.arrays import PIECE_VALUES, Source, Spool, open_numpy, open_raw
from microkiln.workflows.samples.conversion import Converter, count_samples, is_quantized
from microkiln.workflows.samples.files import files_of, refusing
from microkiln.workflows.samples.keys import Arrays, Sources, by_port, misleading_names, sources_of

__all__ = ["SampleSet", "Samples", "misleading_names", "read_samples"]

Samples = str | os.PathLike[str] | Arrays

_NOISE_BYTES = 1 << 22  # made at a time
_FEWEST_NOISY_SAMPLES = 16


class SampleSet:
    """The samples for a model's inputs or outputs, as `side` says. It takes no more than `limit`.

    `values` says whether numbers for a quantised port are "real" or as "stored"; "auto" goes by their type.
    `pixel_range` has the real values of black and white.
    """

    def __init__(
        self,
        ports: Sequence[Port],
        side: str,
        limit: int | None = None,
        values: str = "auto",
        pixel_range: Sequence[float] | None = None,
    ) -> None:
        self._ports, self._side, self._limit, self._values, self._pixel_range = ports, side, limit, values, pixel_range
        self._converters = [Converter(port.tensor, f"{side} {index}") for index, port in enumerate(ports)]
        self._notes: dict[str, None] = {}
        self._tables: dict[bool, Path] = {}  # the first with only whole numbers, and the first with others
        self.columns = [Spool(port.tensor.type) for port in ports]
        self.files: dict[int, Path] = {}  # by their first samples

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 1

    @property
    def notes(self) -> list[str]:
        return [*self._notes, *(note for each in self._converters for note in each.notes)]

    def arrays(self, start: int = 0, stop: int | None = None) -> list[Array]:
        return [column[start:stop] for column in self.columns]

    def add_noise(self, graph: Graph, count: int, seed: int) -> "SampleSet":
        step = max(_FEWEST_NOISY_SAMPLES, _NOISE_BYTES // sum((p.tensor.type.nbytes for p in graph.inputs), 1))
        for start in range(0, count, step):
            noise = seeded_inputs(graph, min(step, count - start), seed + (start << 64))
            for column, values in zip(self.columns, noise, strict=True):
                column.append(values)
        return self

    def add(self, given: Samples) -> "SampleSet":
        hints = misleading_names(self._ports, self._side)
        if not isinstance(given, str | os.PathLike):
            with refusing(f"the {self._side}s", hints):
                self._add_sources(sources_of(given))
            return self
        for path in files_of(Path(given)):
            if self._room:
                self.files[len(self)] = path
                with refusing(os.fspath(path), hints), ExitStack() as opened:
                    self._add_file(path, opened)
        return self

    @property
    def _room(self) -> float:
        return math.inf if self._limit is None else self._limit - len(self)

    def _note(self, note: str) -> None:
        self._notes[note] = None

    def _add_file(self, path: Path, opened: ExitStack) -> None:
        if (suffix := path.suffix.lower()) in tables.SUFFIXES:
            self._add_table(tables.Table.of(path))
        elif suffix in images.SUFFIXES:
            self._add_image(path)
        elif suffix == ".bin":
            self._add_sources([open_raw(path, self._ports[0].tensor.type, f"{self._side} 0", opened)])
        else:
            found = open_numpy(path, opened)
            self._add_sources([found] if isinstance(found, Source) else found)

    def _add_sources(self, given: Sources) -> None:
        sources, room = by_port(given, self._ports, self._side), self._room
        counts = [
            count_samples(source.dtype.name, source.shape, each.tensor.type, each.what)
            for source, each in zip(sources, self._converters, strict=True)
        ]
        if len(set(counts)) > 1:
            raise ValueError(f"the {self._side}s have different numbers of samples: {counts}")
        for source, converter, column in zip(sources, self._converters, self.columns, strict=True):
            is_real = source.dtype.kind == "f" if self._values == "auto" else self._values == "real"
            sample, count = converter.tensor.type, int(min(counts[0], room))
            for start in range(0, count, step := -(-PIECE_VALUES // sample.size)):
                values = source.take(min(step, count - start) * sample.size)
                column.append(converter.real(values) if is_real else converter.stored(values))

    def _add_table(self, table: tables.Table) -> None:
        """A row holds a sample of every port, or whole inner axes of the only port."""
        types, rows, width, is_whole = [port.tensor.type for port in self._ports], 0, 0, True
        for row in table.numbers():
            rows, width, is_whole = rows + 1, len(row), is_whole and bool((row == row.round()).all())
        size, inner = sum(each.size for each in types), types[0].shape if len(types) == 1 else ()
        if width not in {size, 1, *(math.prod(inner[axis:]) for axis in range(len(inner)))} or rows * width % size:
            raise ValueError(
                f"a sample is {' and '.join(map(str, types))}, which is {size:,} values, but the file has {rows:,} "
                f"row{'s' * (rows > 1)} of {width:,}. Give each sample a row, with no other columns but one named label"
            )
        if self._values == "auto" and any(is_quantized(port.tensor) for port in self._ports):
            self._tables.setdefault(is_whole, table.path)
            if len(self._tables) > 1:
                raise ValueError(
                    f"{self._tables[True].name} has only whole numbers and {self._tables[False].name} has not; "
                    "say what they are with --input-values real or stored"
                )
            if is_whole:
                self._note("The CSV's whole numbers were taken as already quantised. See --input-values.")
        if any(map(tables.is_number, table.header)):
            self._note("A row of the numbers 0, 1, 2 and so on was taken for the CSV's header.")
        is_real, numbers = not is_whole if self._values == "auto" else self._values == "real", table.numbers()
        for _ in range(int(min(rows * width // size, self._room))):
            sample = np.concatenate([next(numbers) for _ in range(size // width)])
            parts = np.split(sample, np.cumsum([each.size for each in types[:-1]], dtype=int))
            for converter, column, values in zip(self._converters, self.columns, parts, strict=True):
                column.append(converter.real(values) if is_real else converter.stored(values))

    def _add_image(self, path: Path) -> None:
        if len(self._ports) != 1:
            raise ValueError(f"the model has {len(self._ports)} {self._side}s, and an image can fill only one")
        (converter,), (column,) = self._converters, self.columns
        pixels, dtype = images.read_pixels(path, converter.tensor.shape, self._note), converter.tensor.type.dtype
        if self._pixel_range is None and dtype in ("int8", "uint8"):
            low = np.iinfo(dtype).min
            self._note(f"Pixels were stored as {low} (black) to {low + 255} (white). See --pixel-range.")
            column.append(pixels.astype(int) + low)
            return
        black, white = self._pixel_range or (0, 1)
        self._note(f"Pixels were scaled to real values from {black:g} (black) to {white:g} (white). See --pixel-range.")
        column.append(converter.real(black + pixels * float(white - black) / 255))


def read_samples(given: Samples, ports: Sequence[Port], side: str) -> list[Array]:
    """For values that are already quantised. `side` is "input" or "output"."""
    return SampleSet(ports, side, values="stored").add(given).arrays()
