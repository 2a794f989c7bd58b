"""Runs random networks through the backends and modes against the reference. It needs the gccs and QEMU.

`python -m benchmarks.soak FIRST END` takes each seed to the host and one board; `--everything` to all, in every mode.
"""

import argparse
import sys
from collections import Counter

from microkiln.compiler.ops import OPERATORS
from tests.support.soak import MODES, check, network, settings


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("end", type=int)
    parser.add_argument("--everything", action="store_true")
    options = parser.parse_args()
    runs, operators, total, failed = Counter[tuple[str, str]](), Counter[str](), 0, 0
    for count, seed in enumerate(range(options.first, options.end), 1):
        graph, inputs = network(seed)
        operators.update(node.op.name for node in graph.nodes)
        for setting in settings(seed, options.everything):
            total += 1
            try:
                runs.update((backend.name, setting.mode) for backend in check(graph, inputs, setting).backends)
            except Exception as error:
                failed += 1
                print(f"seed {seed}, {setting}: {type(error).__name__}: {str(error)[:1500]}", flush=True)
        if count % 100 == 0 or seed + 1 == options.end:
            print(f"{count:,} networks, {operators.total():,} operators, {total:,} runs, {failed} failed", flush=True)
    print(f"\n| Backend | {' | '.join(MODES)} |\n|---|{'--:|' * len(MODES)}")
    for backend in sorted({name for name, _ in runs}):
        print(f"| `{backend}` | {' | '.join(f'{runs[backend, mode]:,}' for mode in MODES)} |")
    print(f"\n{len(operators)} kinds of operator. Never drawn: {', '.join(sorted(OPERATORS.keys() - operators))}")
    return min(failed, 1)


if __name__ == "__main__":
    sys.exit(main())
