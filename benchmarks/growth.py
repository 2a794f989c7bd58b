"""How the time and memory of compiling grow with the number of operators. docs/performance.md gives the worst."""

import resource
import subprocess
import sys
import time

import microkiln
from benchmarks.graph_shapes import SHAPES, graph_of
from microkiln.compiler import ops
from microkiln.compiler.ir.graph import Graph, Node, Port
from tests.support.random_graphs import Random
from tests.support.tflite_writer import write_tflite

SHAPE = 1, 8, 8, 8


def model(shape: str, size: int) -> bytes:
    """Convolutions with weights of their own. In the branching one, every third operator adds an earlier tensor."""
    random, nodes = Random(0), []
    tensors = [random.tensor(SHAPE)]
    while len(nodes) < size:
        if shape == "branching" and len(nodes) % 3 == 2:
            a, b = tensors[-1], tensors[-2]
            nodes.append(Node(ops.Add(), (a, b), (random.tensor(SHAPE, a.scale + b.scale),)))
        else:
            data = random.pick(*tensors[-4:]) if shape == "branching" and len(nodes) % 3 else tensors[-1]
            taps, padding = random.pick(((1, 1), (0, 0, 0, 0)), ((3, 3), (1, 1, 1, 1)))
            nodes.append(
                random.weighted(ops.Conv2D("relu", padding=padding), SHAPE, (8, *taps, 8), style="usual", data=data)
            )
        tensors.append(nodes[-1].output)
    return write_tflite(Graph((Port("x", tensors[0]),), (Port("y", tensors[-1]),), tuple(nodes)))


def measure(shape: str, board: str, size: str) -> None:
    content, compile_ = (graph_of if shape in SHAPES else model)(shape, int(size)), microkiln.compile
    start = time.process_time()
    compile_(content, board, project="sources")
    print(time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


def main() -> None:
    print("| Graph | Board | 200 operators | 2,000 operators | Time ratio |\n|---|---|--:|--:|--:|")
    for shape in ("chain", "branching", *SHAPES):
        for board in ("mps2-an386", "corstone-300"):
            command = [sys.executable, "-m", "benchmarks.growth", shape, board]
            small, large = (
                [*map(float, subprocess.check_output([*command, size]).split())] for size in ("200", "2000")
            )
            cells = (f"{seconds:.1f} s, {mebibytes:.0f} MiB" for seconds, mebibytes in (small, large))
            print(f"| {shape} | `{board}` | {' | '.join(cells)} | {large[0] / small[0]:.1f} |", flush=True)


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[1:] else main()
