"""How long a regression suite takes, cold and warm, and how `host` scales. Needs MICROKILN_SHARED.

python -m benchmarks.suite [suite] [host]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.environment import BENCHMARK_MODELS, SHARED

MODELS = (SHARED / "models").absolute()
BOARDS = ["mps2-an386", "mps2-an500", "corstone-300"]


def timed(label: str, cache: Path, *arguments: object) -> dict:
    start = time.monotonic()
    command = [sys.executable, "-m", "microkiln", *map(str, arguments), "--json"]
    environment = os.environ | {"MICROKILN_CACHE_DIR": str(cache)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{label} failed:\n{printed.decode()[:2000]}")
    seconds, busy = time.monotonic() - start, usage.ru_utime + usage.ru_stime
    print(f"{label:32} {seconds:6.1f} s ({busy:.1f} s of CPU), at most {usage.ru_maxrss / 1024:.0f} MiB a process")
    return json.loads(printed)


def suite(folder: Path) -> None:
    models = [str(MODELS / f"{name}.tflite") for name in BENCHMARK_MODELS]
    (path := folder / "microkiln.toml").write_text(
        f"[[case]]\nmodel = {json.dumps(models)}\nboards = {json.dumps(BOARDS)}\n"
    )
    for warmth in ("cold", "warm"):
        result = timed(f"7 models on 3 boards, {warmth}", folder / "cache", "test", path, "-j", 2)
        assert result["passed"] == len(BENCHMARK_MODELS) * len(BOARDS)


def host(folder: Path) -> None:
    for count in (10, 1_000, 10_000):  # the first fills the cache
        arguments = ["run", MODELS / "kws_ref_model.tflite", "--board", "host", "--samples", count]
        assert timed(f"{count:,} kws samples on host", folder / "cache", *arguments)["samples"] == count


if __name__ == "__main__":
    for benchmark in (suite, host):
        if benchmark.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as scratch:
                benchmark(Path(scratch))
