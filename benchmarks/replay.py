"""Compiles the cases for each kind of core and goal, here and at another commit, and compares all but the comments.

    python -m benchmarks.replay [COMMIT] [-k WORD ...]

A change that only rearranges the source must pass it. COMMIT is HEAD by default, and what it generates is kept in
`build/replay/`. With `-k`, only the jobs whose names have all those words are compiled.
"""

import argparse
import difflib
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, product
from pathlib import Path

from tests.support.environment import CASES, EXAMPLE, ROOT
from tests.support.generated import without_comments

BOARDS = ("host", "mps2-an386", "generic-m0plus", "riscv32-virt", "mps3-an547", "corstone-300")
GOALS = ("balanced", "speed", "ram", "flash")
KINDS = ("make", "cmake", "zephyr", "arduino", "pico-sdk", "esp-idf", "cmsis-pack", "mlf", "tflite")
_SHOWN_LINES = 30

# It runs with each commit's own source, so it keeps to the public API.
_COMPILER = """
import json, sys, microkiln
from pathlib import Path
for folder, model, board, options in json.load(sys.stdin):
    try:
        files = microkiln.compile(model, board, **options).files
    except microkiln.MicrokilnError as error:
        files = {"refused": error.code}
    for name, content in files.items():
        (path := Path(folder + ".part", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    Path(folder + ".part").rename(folder)
"""

Job = tuple[Path, str, dict[str, str]]


def jobs() -> dict[str, Job]:
    models = sorted([EXAMPLE, *CASES.glob("*.tflite"), *(ROOT / "tests").rglob("*.onnx")])
    sources = [(model, board, "sources", goal) for model, board, goal in product(models, BOARDS, GOALS)]
    whole = product((EXAMPLE, CASES / "net_hybrid.tflite"), ("mps2-an386", "corstone-300"), KINDS, GOALS[:1])
    return {
        f"{model.stem}-{board}-{kind}-{goal}": (model, board, {"project": kind, "optimize": goal})
        for model, board, kind, goal in (*sources, *whole)
    }


def generate(tree: Path, chosen: dict[str, Job], folder: Path) -> None:
    """Each model's jobs go to one process, which keeps its kernels."""
    by_model: dict[Path, list[object]] = {}
    for name, (model, board, options) in chosen.items():
        if not (folder / name).exists():
            by_model.setdefault(model, []).append([str(folder / name), str(model), board, options])

    def run(share: Sequence[object]) -> None:
        environment = os.environ | {"PYTHONPATH": str(tree / "src")}
        command = [sys.executable, "-P", "-c", _COMPILER]
        subprocess.run(command, input=json.dumps(share), text=True, env=environment, check=True)

    workers, batches = os.cpu_count() or 1, list(by_model.values())
    shares = ([job for batch in batches[first::workers] for job in batch] for first in range(workers))
    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(run, filter(None, shares)))


def differences(old: Path, new: Path) -> Iterator[str]:
    before, after = (
        {str(path.relative_to(top)): path for path in top.rglob("*") if path.is_file()} for top in (old, new)
    )
    for name in sorted(before | after):
        sides = (without_comments(name, each[name].read_bytes()) if name in each else [] for each in (before, after))
        yield from difflib.unified_diff(*sides, f"before/{name}", f"after/{name}", n=1, lineterm="")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("commit", nargs="?", default="HEAD")
    parser.add_argument("-k", nargs="+", default=[], metavar="WORD")
    arguments = parser.parse_args()
    chosen = {name: job for name, job in jobs().items() if all(word in name for word in arguments.k)}
    commit = _git("rev-parse", "--verify", f"{arguments.commit}^{{commit}}").decode().strip()
    kept = ROOT / "build" / "replay" / commit
    with tempfile.TemporaryDirectory() as scratch:
        tree, fresh = Path(scratch, "tree"), Path(scratch, "generated")
        with tarfile.open(fileobj=io.BytesIO(_git("archive", commit))) as archive:
            archive.extractall(tree, filter="data")
        generate(tree, chosen, kept)
        generate(ROOT, chosen, fresh)
        changed = {name: list(islice(differences(kept / name, fresh / name), _SHOWN_LINES)) for name in chosen}
    changed = {name: lines for name, lines in changed.items() if lines}
    for position, (name, lines) in enumerate(changed.items()):
        print(name, *lines * (position < 3), sep="\n")
    print(f"{len(changed):,} of {len(chosen):,} compilations differ from those of {commit[:7]}")
    return int(bool(changed) or not chosen)


def _git(*arguments: str) -> bytes:
    return subprocess.run(["git", *arguments], cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout


if __name__ == "__main__":
    sys.exit(main())
