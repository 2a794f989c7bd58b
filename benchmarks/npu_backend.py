"""The Ethos-U backend beside Vela, with both streams timed by the NPU model.

Run it as `python -m benchmarks.npu_backend`. It needs Vela and the shared models, and exits with 1 if a target is
missed. `--matrix` also checks every configuration and memory mode against the reference, after every layer too.
"""

import csv
import sys
import time
from statistics import geometric_mean

import microkiln
from microkiln.compiler.kernel_cache import KernelCache
from microkiln.compiler.noise import seeded_inputs
from microkiln.simulator import ethosu
from tests.support.environment import BENCHMARK_MODELS, SHARED
from tests.support.npu_backend import TARGETS, assert_exact, compile_for, with_every_layer
from tests.support.vela import only_segment, run_vela, shared_model


def ours(name, **options):
    (estimate,) = microkiln.estimate(shared_model(name), "ethos-u55-128", **options).estimates
    assert not estimate.cpu_ops
    return estimate


def velas(name, **options):
    """Cycles and SRAM."""
    segment = only_segment(run_vela(shared_model(name), **options))
    return ethosu.estimate(segment.program).total_cycles, segment.arena_bytes


def row(*cells):
    print("|", " | ".join(f"{cell:,}" if isinstance(cell, int) else cell for cell in cells), "|", flush=True)


def heading(*cells):
    print()
    row(*cells)
    print("|---" + "|--:" * (len(cells) - 1) + "|")


def target(what, figure, most):
    print(f"{what}: {figure:.3f}, {'within' if figure <= most else 'ABOVE'} {most}")
    return figure <= most


def compile_times():
    heading("Model", "Seconds to compile")
    seconds = []
    for name in BENCHMARK_MODELS:
        start = time.process_time()
        microkiln.compile(shared_model(name), "corstone-300", require_target="ethos-u")
        seconds.append(time.process_time() - start)
        row(f"`{name}`", f"{seconds[-1]:.1f}")
    return [target("Longest", max(seconds), 5)]


def preset(optimize, strategy):
    """The ratios of cycles, and those of SRAM."""
    heading(f"`{optimize}` and `{strategy}`", "Cycles", "Vela", "Ratio", "SRAM", "Vela", "Ratio")
    ratios = []
    for name in BENCHMARK_MODELS:
        own, (cycles, sram) = ours(name, optimize=optimize), velas(name, optimise=strategy)
        slower, larger = own.cycles / cycles, own.sram_bytes / sram
        ratios.append((slower, larger))
        row(f"`{name}`", own.cycles, cycles, f"{slower:.2f}", own.sram_bytes, sram, f"{larger:.2f}")
    columns = list(zip(*ratios, strict=True))
    row("Geometric mean", *(cell for column in columns for cell in ("", "", f"{geometric_mean(column):.2f}")))
    return columns


def presets():
    cycles, _ = preset("speed", "Performance")
    met = [target("Mean cycles", geometric_mean(cycles), 0.95), target("Worst cycles", max(cycles), 1.05)]
    cycles, sram = preset("ram", "Size")
    met += [target("Mean SRAM", geometric_mean(sram), 0.85), target("Worst SRAM", max(sram), 1)]
    return [*met, target("Mean cycles", geometric_mean(cycles), 1)]


def budgets():
    heading("Model", "SRAM", "Cycles", "Vela", "Ratio")
    ratios = []
    with (SHARED / "bench" / "vela-budgets.tsv").open() as file:
        for point in csv.DictReader(file, delimiter="\t"):
            name, sram = point["model"].removesuffix(".tflite"), int(point["sram_bytes"])
            own, (cycles, _) = ours(name, ram_limit=sram), velas(name, cache_bytes=int(point["arena_cache_size"]))
            ratios.append(own.cycles / cycles if own.fits else float("inf"))
            row(f"`{name}`", sram, own.cycles, cycles, f"{ratios[-1]:.2f}")
    print(f"Mean cycles: {geometric_mean(ratios):.3f}")
    return [target("Worst cycles", max(ratios), 1.05)]


def matrix():
    """A wrong value or a finding of the checker raises an error."""
    count = 0
    for name in BENCHMARK_MODELS:
        graph = microkiln.load(shared_model(name))
        samples, layered = seeded_inputs(graph, 1, 0), with_every_layer(graph)
        for npu, mode in TARGETS:
            cache = KernelCache()
            for source, optimize in ((graph, "speed"), (graph, "balanced"), (graph, "ram"), (layered, "speed")):
                program = compile_for(source, npu, mode, cache, optimize=optimize, require_target="ethos-u")
                assert_exact(source, program, samples)
                count += 1
    print(f"\n{count} streams are bit-exact, with no finding")


if __name__ == "__main__":
    met = [*compile_times(), *presets(), *budgets()]
    if "--matrix" in sys.argv:
        matrix()
    sys.exit(not all(met))
