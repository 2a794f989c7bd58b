"""Fuzzes one reader with atheris: `python -m benchmarks.fuzz READER [CPU_SECONDS] [FOLDER]`. It needs Linux.

Anything but a refusal is a fault, and so is an input that takes too long or too much memory. The first input for each
line that raised is kept in FOLDER, and so is the corpus, which the next run carries on from.
"""

import gc
import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import FunctionType
from unittest import mock

import atheris

from tests.support.mutation import RUNS
from tests.support.readers import READERS, prepare

SECONDS_PER_INPUT = 5
MORE_MEMORY = 1 << 30  # than it has when the examples have been made
_FRONTENDS, _OPERATORS = "microkiln.compiler.frontends", "microkiln.compiler.ops"
_SAMPLES, _STREAMS = "microkiln.workflows.samples", ["microkiln.simulator.ethos_u", "microkiln.boards.ethos_u.stream"]
GUIDES = {  # the modules whose coverage steers it
    **{name: [_SAMPLES] for name in ("npy", "csv", "bin", "image", "labels")},
    "npz": [_SAMPLES, "zipfile"],
    "elf": ["microkiln.simulator.image", "elftools.elf.elffile", "elftools.elf.sections"],
    "board": ["microkiln.boards"],
    "suite": ["microkiln.workflows.suites", "microkiln.compiler.interface.cost"],
    "lock": ["microkiln.workflows.suites"],
    "manifest": ["microkiln.compiler.project.manifest", "microkiln.workflows.building"],
    "stream": _STREAMS,
    "vela": [_FRONTENDS, _OPERATORS, *_STREAMS],
    "c-array": [f"{_FRONTENDS}.c_array"],
    "graph": ["microkiln.compiler.ir", _OPERATORS],
    "onnx": [f"{_FRONTENDS}.onnx", "microkiln.compiler.quantization", _OPERATORS],
    "tflite": [_FRONTENDS, _OPERATORS],
}


class TooSlow(BaseException):
    """No reader may take it for damage."""


def _too_slow(*_: object) -> None:
    raise TooSlow


def _cpu_seconds() -> float:
    """With those of the C compiler."""
    return sum(os.times()[:4])


def _limit_memory() -> None:
    limit = int(Path("/proc/self/statm").read_bytes().split()[0]) * resource.getpagesize() + MORE_MEMORY
    resource.setrlimit(resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))
    # The sanitizers reserve terabytes, so a child is given no limit.
    unlimited = partial(resource.setrlimit, resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
    mock.patch("subprocess.run", partial(subprocess.run, preexec_fn=unlimited, timeout=60)).start()


def _place(error: BaseException) -> str:
    ours = [frame for frame in traceback.extract_tb(error.__traceback__) if "microkiln" in frame.filename]
    if ours:
        return f"{type(error).__name__}-{Path(ours[-1].filename).stem}-{ours[-1].lineno}"
    return f"{type(error).__name__}-{len(RUNS)}"  # each wrong answer is its own


def main(name: str, seconds: str = "30", kept: str = "build/fuzz") -> None:
    scratch, reader = Path(tempfile.mkdtemp(prefix="microkiln-fuzz-")), READERS[name]
    examples = list(reader.examples(folder := prepare(scratch)))
    assert reader.accepts(examples[0], folder)  # which also imports what is to be instrumented
    # Instrumenting on import would take whole packages, and most of the time.
    for each in gc.get_objects():
        if type(each) is FunctionType and str(each.__module__).startswith(tuple(GUIDES[name])):
            atheris.instrument_func(each)
    gc.freeze()
    warnings.simplefilter("error", RuntimeWarning)  # numpy's would reach the user's terminal
    (corpus := Path(kept, name, "corpus")).mkdir(parents=True, exist_ok=True)
    counts, faults, seen, end = Counter[bool](), Counter[str](), set[int](), _cpu_seconds() + float(seconds)

    def mutate(content: bytes, most: int, seed: int) -> bytes:
        if seed % 2 or len(content) < 8:
            content = examples[seed // 32 % len(examples)]
        if seed % 32 >= reader.blind:
            with suppress(Exception):  # it may be too broken to take apart
                return reader.mutate(content, seed // 32)[:most]
        return bytes(atheris.Mutate(content, most))

    def attempt(content: bytes) -> None:
        # By now libFuzzer has its own memory. Unicorn reserves gigabytes, so only libFuzzer's limit of 2 holds for it.
        if not seen and name != "elf":
            _limit_memory()
        if hash(content) not in seen:
            seen.add(hash(content))
            signal.setitimer(signal.ITIMER_PROF, SECONDS_PER_INPUT)
            try:
                counts[reader.accepts(content, folder)] += 1
            except (Exception, TooSlow) as error:
                if not faults[where := _place(error)]:
                    (corpus.parent / where).write_bytes(content)
                    print(f"{name}: {where}: {' '.join(str(error).split())[:300]}", flush=True)
                faults[where] += 1
            signal.setitimer(signal.ITIMER_PROF, 0)
        if _cpu_seconds() > end:
            outcomes = f"{counts[True]:,} accepted, {len(RUNS):,} sanitized, {len(faults)} kinds of fault"
            print(f"{name}: {len(seen):,} different inputs, {outcomes}", *faults.most_common(5), flush=True)
            shutil.rmtree(scratch)
            os._exit(bool(faults))

    signal.signal(signal.SIGPROF, _too_slow)
    flags = ["-verbosity=0", f"-max_len={max(map(len, examples)) + 6000}", f"-artifact_prefix={corpus.parent}/"]
    flags += ["-len_control=0", "-mutate_depth=1"]  # a mutation makes several changes already
    atheris.Setup([sys.argv[0], str(corpus), *flags], attempt, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
