"""A classifier's answers: the names of its classes, each sample's true class, and its top classes."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from itertools import dropwhile
from pathlib import Path

import numpy as np

from microkiln.compiler.ir.tensor import Array, Tensor
from microkiln.text_files import read_text
from microkiln.workflows.results import Accuracy, Prediction
from microkiln.workflows.samples import SampleSet, tables
from microkiln.workflows.samples.arrays import Source, open_numpy
from microkiln.workflows.samples.conversion import is_quantized
from microkiln.workflows.samples.files import files_of, refusing

Labels = str | os.PathLike[str] | Sequence[str]
Truth = str | os.PathLike[str] | Array | Sequence[int] | Sequence[str]

_TOP = 3
_TRUTH_KEYS = (*tables.CLASS_COLUMNS, "y")


class Classifier:
    """Reads the first output as one score for each class. A single value is the second of two classes' score, or else,
    as a plain integer, the class itself."""

    def __init__(self, output: Tensor, labels: Labels | None) -> None:
        self._output = output
        self._is_index = output.type.size == 1 and output.type.dtype != "float32" and not is_quantized(output)
        self._classes = None if self._is_index else max(2, output.type.size)
        self._names = [] if labels is None else self._read_names(labels)

    def top_classes(self, outputs: Array, samples: SampleSet) -> list[Prediction]:
        predictions, file = [], None
        for sample, scores in enumerate(self._scores(outputs)):
            file, best = samples.files.get(sample, file), np.argsort(-scores, kind="stable")[:_TOP].tolist()
            top = [(int(scores[0]), 1.0)] if self._is_index else [(index, float(scores[index])) for index in best]
            predictions.append(
                Prediction(
                    sample=sample,
                    file=os.fspath(file) if file and len(samples.files) > 1 else None,
                    classes=[index for index, _ in top],
                    labels=[self._names[i] if i in range(len(self._names)) else str(i) for i, _ in top],
                    scores=[score for _, score in top],
                )
            )
        return predictions

    def accuracy(self, outputs: Array, truth: Array) -> Accuracy:
        scores = self._scores(outputs)
        correct = int(((scores[:, 0] if self._is_index else scores.argmax(1)) == truth).sum())
        return Accuracy(top1=correct / len(truth), correct=correct, samples=len(truth))

    def read_truth(self, truth: Truth, samples: SampleSet, is_cut: bool) -> Array:
        """Each sample's class. There may be more of them only if the samples were cut short."""
        is_path = isinstance(truth, str | os.PathLike)
        with refusing(str(truth) if is_path else "the true classes"):
            found = self._in_file(Path(truth), samples) if isinstance(truth, str | os.PathLike) else np.asarray(truth)
            found = np.atleast_1d(found)
            if found.size > len(found):
                found = found.reshape(len(found), -1).argmax(1)  # one-hot
            if len(found) < len(samples) or (len(found) > len(samples) and not is_cut):
                raise ValueError(f"it gives the classes of {len(found):,} samples, but there are {len(samples):,}")
            return np.array(list(map(cache(self._class_of), map(str, found.ravel()[: len(samples)].tolist()))))

    def _scores(self, outputs: Array) -> Array:
        scores = np.nan_to_num(outputs.reshape(len(outputs), -1).astype(float))
        if is_quantized(self._output):
            scores = (scores - self._output.zero_point) * self._output.scale
        return np.hstack([1 - scores, scores]) if scores.shape[1] == 1 and not self._is_index else scores

    def _read_names(self, labels: Labels) -> list[str]:
        with refusing(str(labels) if isinstance(labels, str | os.PathLike) else "the labels"):
            lines = read_text(Path(labels)).splitlines() if isinstance(labels, str | os.PathLike) else labels
            names = [line.strip() for line in lines if line.strip()]
            numbered = [re.fullmatch(rf"{index}[\s:,;]+(.+)", name) for index, name in enumerate(names)]
            names = [found[1] for found in numbered if found] if all(numbered) else names
            if self._classes not in (None, len(names)):
                raise ValueError(
                    f"it has {len(names):,} names, one a line, but output 0 is {self._output.type}, "
                    f"for {self._classes:,} classes"
                )
            return names

    def _class_of(self, text: str) -> int:
        for spelling in (str, tables.plain, lambda name: tables.plain(name).casefold()):
            if spelling(text) in (names := list(map(spelling, self._names))):
                return names.index(spelling(text))
        if not (whole := re.fullmatch(r"([0-9]+)(\.0*)?", {"False": "0", "True": "1"}.get(text, text))):
            advice = "it is not among the labels" if self._names else "to use names, list them in order with --labels"
            raise ValueError(f"{text[:40]!r} is not a class's number, and {advice}")
        if self._classes and int(whole[1]) >= self._classes:
            raise ValueError(f"it has the class {text}, but the model's are 0 to {self._classes - 1}")
        return int(whole[1])

    def _in_file(self, path: Path, samples: SampleSet) -> Array:
        if path.is_dir():
            files = files_of(path)
            if all(len(each.relative_to(path).parts) == 1 for each in files):
                return np.concatenate([np.atleast_1d(self._in_file(each, samples)) for each in files])
            return _by_file({each: each.relative_to(path).parts[0] for each in files}, samples)
        if path.suffix.lower() in (*tables.SUFFIXES, ".txt"):
            return self._in_text(path, samples)
        with ExitStack() as opened:
            if isinstance(found := open_numpy(path, opened), Source):
                return found.whole()
            if not (keys := [key for key in _TRUTH_KEYS if key in found]):
                raise ValueError(f"no array is called 'labels'; there are {sorted(found)}")
            return found[keys[0]]().whole()

    def _in_text(self, path: Path, samples: SampleSet) -> Array:
        """A class a line, a column named for it, or each file's name with its class."""
        rows, column = [cells for _, cells in tables.text_rows(path)], None
        for position, cells in enumerate(rows):
            if named := [i for i, c in enumerate(cells) if c.lower() in _TRUTH_KEYS[:-1] and c not in self._names]:
                rows, column = rows[position + 1 :], named[0]
                if len(cells) > 2:  # a table of samples, which may have units below its header
                    rows = list(dropwhile(lambda row: len(row) <= named[0], rows))
                break
        if any(len(cells) <= (column or 0) or (column is None and len(cells) > 2) for cells in rows):
            raise ValueError("it must have one class a line, or a full column named label")
        column = -1 if column is None else column
        listed = {Path(cells[0].replace("\\", "/")).parts: cells[column] for cells in rows if len(cells) > 1}
        ends = {each: (each.parts[start:] for start in range(len(each.parts))) for each in samples.files.values()}
        by_file = {each: listed[end] for each in ends for end in reversed(list(ends[each])) if end in listed}
        return _by_file(by_file, samples) if by_file else np.array([cells[column] for cells in rows])


def _by_file(classes: Mapping[Path, str], samples: SampleSet) -> Array:
    resolved = {path.resolve(): name for path, name in classes.items()}
    if missing := [path for path in samples.files.values() if path.resolve() not in resolved]:
        raise ValueError(f"it gives no class for {missing[0]}")
    names = [resolved[path.resolve()] for path in samples.files.values()]
    return np.repeat(np.array(names), np.diff([*samples.files, len(samples)]))
