"""The recorded counts, the page that shows them, and the check that guards them."""

import json
import re

from benchmarks import cpu, cpu_report
from tests.support.environment import ROOT


def test_the_page_and_the_plot_show_the_recorded_counts():
    for path, text in cpu_report.pages(json.loads(cpu.RECORD.read_text())).items():
        assert path.read_text("utf-8") == text


def test_the_readme_gives_the_means_of_the_default_options():
    rows = cpu_report.figure_rows(json.loads(cpu.RECORD.read_text()))
    shown = re.findall(
        r"\*\*([\d.]+)\N{MULTIPLICATION SIGN}\*\*", (ROOT / "README.md").read_text("utf-8").split("Vela")[0]
    )
    assert shown == [f"{row.mean:.1f}" for row in rows if row.goal == "balanced"]


def test_only_a_count_over_one_percent_worse_is_a_regression():
    recorded = {"m4": {"kws": {"cycles": 1000, "ram": 1000, "flash": 1000}}}
    counts = {"m4": {"kws": {"cycles": 1011, "ram": 1010, "flash": 5}, "new": {"cycles": 1}}}
    assert list(cpu.regressions(counts, recorded)) == [
        "m4, kws: cycles went from 1,000 to 1,011",
        "m4, new: there is no record of its cycles",
    ]
