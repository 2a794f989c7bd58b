"""The headline figures rest on today's baseline, and on Vela's streams at equal SRAM."""

import json

import pytest

from benchmarks import cpu, npu_equal_sram
from tests.support.environment import BENCHMARK_MODELS, ROOT, needs_shared, needs_vela

RECORD = json.loads(npu_equal_sram.RECORD.read_text())


@needs_shared
def test_the_recorded_baseline_is_todays():
    assert json.loads(cpu.RECORD.read_text())["baseline"] == cpu.baseline()


def test_the_check_names_any_change_of_the_baseline():
    recorded = {"m55": {"ad": {"instructions": 2000, "cycles": 7, "ram": 1}}}
    assert list(cpu.stale_baseline({"m55": {"ad": {"instructions": 1999, "cycles": 7}}}, recorded)) == [
        "the baseline, m55, ad: instructions was recorded as 2,000, but is 1,999",
        "the baseline, m55, ad: ram was recorded as 1, but is missing",
    ]


def test_the_manual_gives_the_recorded_figures_at_equal_sram():
    mean, worst = npu_equal_sram.headline(RECORD)
    assert list(RECORD) == BENCHMARK_MODELS
    assert npu_equal_sram.table(RECORD) in (ROOT / "docs" / "performance.md").read_text("utf-8")
    readme = " ".join((ROOT / "README.md").read_text("utf-8").replace("\N{MULTIPLICATION SIGN}", "x").split())
    assert f"**{mean:.2f}x** Vela's cycles at equal SRAM, and {worst:.2f}x at worst" in readme


@needs_shared
@pytest.mark.parametrize("name", BENCHMARK_MODELS)
def test_the_cycles_at_equal_sram_are_as_recorded(name):
    for point in RECORD[name][:: max(1, len(RECORD[name]) - 1)]:  # the smallest and the largest
        estimate = npu_equal_sram.ours(name, ram_limit=point["sram"])
        assert estimate.sram_bytes <= point["sram"]
        assert estimate.cycles == pytest.approx(point["microkiln"], rel=0.01)


@needs_shared
@needs_vela
def test_velas_cycles_are_as_recorded():
    (point,) = RECORD["micro_speech_quantized"]
    assert npu_equal_sram.velas("micro_speech_quantized") == pytest.approx((point["vela"], point["sram"]), rel=0.01)
