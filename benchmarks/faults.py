"""Plants faults in each layer of public models, and counts those that a default run and a self-test let pass.

    python -m benchmarks.faults [MODEL ...]

It needs the public models in MICROKILN_SHARED, and fails if a run misses a fault that changes a layer's values.
"""

import subprocess
import sys
import tempfile
from collections import Counter
from itertools import islice, product
from pathlib import Path
from unittest import mock

import numpy as np

import microkiln
from microkiln.compiler.numerics.default_samples import COUNT, default_samples
from microkiln.workflows.checking.verdict import Judge
from tests.support import faults
from tests.support.environment import SHARED

MODELS = ("kws_ref_model", "pretrainedResnet_quant", "vww_96_int8", "ad01_int8", "str_ww_ref_model")
BOARDS = ("mps2-an386", "corstone-300")
COLUMNS = ("planted", "change real samples only", "change the layer", *BOARDS, "self-test")


def run_fails(graph: microkiln.Graph, board: str) -> bool:
    with mock.patch.object(Judge, "explained", lambda _, result, *__: result):  # which builds twice more
        return microkiln.run(graph, board).match is False


def self_test_fails(graph: microkiln.Graph) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        image = microkiln.build(microkiln.compile(graph, "host").write(Path(folder)))
        return subprocess.run([image], capture_output=True, text=True, check=False).stdout == "FAIL\n"


def count(name: str) -> Counter[str]:
    graph, counts = microkiln.load(SHARED / "models" / f"{name}.tflite"), Counter[str]()
    defaults = list(islice(default_samples(graph, 0), COUNT))
    stored = [[each] for each in np.load(SHARED / "models" / f"{name}.npz")["input_0"]]
    for position, fault in product(faults.sites(graph), faults.FAULTS):
        if not faults.applies(graph, position, fault):
            continue
        counts["planted"] += 1
        if not faults.changes_values(graph, position, fault, defaults):
            counts["change real samples only"] += faults.changes_values(graph, position, fault, stored)
            continue
        counts["change the layer"] += 1
        with faults.planted(position, fault):
            counts.update(board for board in BOARDS if run_fails(graph, board))
            counts["self-test"] += self_test_fails(graph)
    return counts


def main(names: list[str]) -> int:
    missed = 0
    print(f"| Model | {' | '.join(COLUMNS)} |")
    for name in names:
        counts = count(name)
        print(f"| {name} | {' | '.join(str(counts[column]) for column in COLUMNS)} |", flush=True)
        missed += sum(counts["change the layer"] - counts[board] for board in BOARDS)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(MODELS)))
