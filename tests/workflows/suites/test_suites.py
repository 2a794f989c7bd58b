import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import pytest

import microkiln
from microkiln.cli.main import main
from microkiln.errors import Refusal
from microkiln.workflows.files.saving import save
from microkiln.workflows.options import CompilerOptions
from microkiln.workflows.suites.cases import read_suite, selected
from microkiln.workflows.suites.running import run_suite
from microkiln.workflows.suites.schema import OptionsTable
from tests.support.environment import CASES, EXAMPLE, ROOT

SMALL = '[[case]]\nmodel = "small.tflite"\n'
M4, HOST = f'{SMALL}boards = ["mps2-an386"]\n', f'{SMALL}boards = ["host"]\n'
EXTENSION = """
import os, signal, time
import microkiln

class Rogue(microkiln.Backend):
    name = "rogue"
    hangs = microkiln.Option(False, "Or else it crashes.")

    def patterns(self):
        return [microkiln.Pattern("dense", microkiln.is_op("FULLY_CONNECTED"))]

    def lower(self, region, board):
        print("noise on stdout")
        time.sleep(1000) if self.hangs else os.kill(os.getpid(), signal.SIGSEGV)

microkiln.register_backend(Rogue())
"""


@pytest.fixture
def suite(tmp_path):
    shutil.copy(CASES / "dense_no_bias.tflite", tmp_path / "small.tflite")

    def write(text, encoding="utf-8"):
        (tmp_path / "microkiln.toml").write_bytes(text.encode(encoding))
        return tmp_path / "microkiln.toml"

    return write


def test_cases_multiply_out(suite, tmp_path):
    for name in ("other.tflite", "other.npz", "small.npz"):
        (tmp_path / name).touch()
    text = """
        defaults = { max_ram = "16K" }
        [[case]]
        model = '.\\*.tflite'
        boards = ["mps2-an386", "corstone-300"]
        toolchains = ["zig", "gcc"]
        options = [{}, { optimize = "ram", ram-limit = "8K" }]
        input = "{stem}.npz"
    """
    cases = read_suite(suite(text.replace("\n", "\r\n"), "utf-16"))
    assert len({case.id for case in cases}) == 16
    (case,) = selected(cases, "SMALL and gcc and not corstone and ram=none or small[mps2-an386,gcc,opt")
    assert case.id == "small[mps2-an386,gcc,optimize=ram,ram_limit=8K]"
    assert (case.arguments["inputs"], case.budgets) == (tmp_path / "small.npz", {"max_ram": 16384})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("schema = 2\n" + M4, "`schema`: it cannot be 2"),
        ("", r"no \[\[case\]\]"),
        (M4 + "max_cycle = 5", "case 1: there is no key `max_cycle`. Did you mean max_cycles"),
        (M4 + "options = { optimise = 'ram' }", "`options`: there is no key `optimise`"),
        (M4.replace("small", "big*"), r"nothing matches 'big\*.tflite'"),
        (M4.replace("small", "models\\new"), "backslash"),
        (M4.replace("small", "models\\kws"), "In a path write /"),
        (M4 + "max_cycles = 5,000", "line 4.*Write numbers as"),
        (M4 + "name = \u201ckws\u201d", "curly quotes"),
        (M4 + "input = 'absent.npz'", "there is no 'absent.npz'"),
        (M4 + "margin = 5", "must be a share"),
        (M4 + "min_accuracy = 0.9", "needs labelled samples"),
        (SMALL, "`boards` is missing"),
        (HOST + "max_cycles = 5", "`max_cycles` cannot be checked, as host gives no cycles"),
        (M4 + "max_latency_ms = 5\noptions.engine = 'qemu'", "use max_instructions"),
    ],
)
def test_a_bad_suite_is_refused(suite, text, message):
    with pytest.raises(Refusal, match=f"microkiln.toml: .*{message}"):
        run_suite(suite(text))


def test_a_suite_has_every_option_that_does_not_print():
    missing = CompilerOptions.__optional_keys__ - set(OptionsTable.__struct_fields__)
    assert {key for key in missing if not key.startswith(("print_", "dump_"))} == set()


def test_a_blown_budget_is_status_1_and_a_junit_failure(suite, tmp_path, capfd):
    path = suite(f"{M4}name = 'a|<b>'\nmax_cycles = 10\nmax_ram = 1\n{M4}max_flash = '64K'\n")
    files = ["--junit", tmp_path / "out.xml", "--markdown", tmp_path / "out.md"]
    assert main(["test", *map(str, [path, *files, "--json", "-j", 1])]) == 1
    result = json.loads(capfd.readouterr().out)
    assert (result["passed"], result["failed"], result["cases"][0]["name"]) == (1, 1, "a|<b>")
    cycles = result["cases"][0]["result"]["cycles"]["total"]
    assert result["cases"][0]["failures"][0].startswith(f"cycles: {cycles:,} is over max_cycles, 10")
    junit = ElementTree.parse(tmp_path / "out.xml").find("testsuite")
    assert (junit.get("tests"), junit.get("failures")) == ("2", "1")
    assert "is over max_ram, 1" in junit.find("testcase[@name='a|<b>[mps2-an386]']/failure").text
    assert f"| **FAIL** | `a\\|<b>[mps2-an386]` | {cycles:,} |" in (tmp_path / "out.md").read_text()


def test_drift_from_the_lock_file_shows_each_layer(suite, tmp_path):
    case = M4 + "lock = ['cycles', 'outputs']\n"
    path, lock = (
        suite(f"{case}{case}name = 'drifts'\n{case}name = 'within'\nmargin = '60%'\n"),
        tmp_path / "microkiln.lock",
    )
    updated = run_suite(path, update=True, jobs=1)
    recorded = tomllib.loads(text := lock.read_text())
    cycles, layers = (recorded["case"]["small[mps2-an386]"][key] for key in ("cycles", "layers"))
    assert (recorded["schema"], cycles, cycles) == (1, updated.cases[0].result.cycles["total"], sum(layers.values()))

    layer, old = next(iter(layers.items())), cycles * 2 // 3
    edited = text.replace(f"cycles = {cycles:_}", f"cycles = {old}").replace(f'" = {layer[1]:_}\n', '" = 7\n', 1)
    lock.write_text(re.sub(r'(?s)(case."small.*?cycles = )\d+(\noutputs = ")', rf"\g<1>{cycles}\2x", edited))
    suite(path.read_text() + f"{case}name = 'new'\n")
    changed, drifts, within, new = run_suite(path, jobs=1).cases
    assert changed.failures == ["outputs: they differ from those that the lock file recorded"]
    assert drifts.failures[0].startswith(f"cycles: {cycles:,}, but the lock file has {old:,} (+50.")
    assert drifts.changes == [{"layer": layer[0], "old": 7, "new": layer[1]}]
    assert (within.failures, new.failures) == ([], ["it is not in the lock file. Record it with --update"])

    run_suite(path, update=True, select="drifts")
    after = tomllib.loads(lock.read_text())["case"]
    assert (after["drifts[mps2-an386]"]["cycles"], after["within[mps2-an386]"]["cycles"]) == (cycles, old)


def test_a_crash_and_a_hang_stop_nothing_else(suite, tmp_path, capfd):
    (tmp_path / "rogue" / "microkiln_extension").mkdir(parents=True)
    (tmp_path / "rogue" / "microkiln_extension" / "__init__.py").write_text(EXTENSION)
    rogue = HOST + "options = { extension = 'rogue', target = 'rogue %s' }\n"
    result = run_suite(suite(rogue % "" + rogue % "--hangs=1" + "timeout = 4\n" + HOST), jobs=2)
    assert [case.failures for case in result.cases] == [
        ["it crashed: Segmentation fault"],
        ["it timed out: still running after 4 s"],
        [],
    ]
    assert capfd.readouterr().out == ""


def test_a_summary_sent_to_a_stream_is_added_to_it(tmp_path):
    with (tmp_path / "log").open("w") as log:
        print("before", file=log, flush=True)
        save(f"/dev/fd/{log.fileno()}", "summary")
    assert (tmp_path / "log").read_text() == "before\nsummary"


def pytest_in(folder, *arguments):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-p",
        "microkiln.cli.pytest_plugin",
        "-p",
        "no:cacheprovider",
        *arguments,
    ]
    environment = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST_")}
    environment |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True).stdout


def test_pytest_spreads_a_suite_over_two_workers(suite, tmp_path):
    suite(f"{HOST}{M4}max_cycles = 10\n")
    (tmp_path / "test_own.py").write_text(
        "def test_own(microkiln_run):\n    microkiln_run('small.tflite', 'mps2-an386', max_ram=1)\n"
    )
    printed = pytest_in(tmp_path, "-p", "xdist.plugin", "-v", "--dist=load", "--tx=2*popen")
    assert set(re.findall(r"\[(gw\d)\].* microkiln.toml::small", printed)) == {"gw0", "gw1"}, printed
    assert all(words in printed for words in ("is over max_cycles, 10", "is over max_ram, 1", "2 failed, 1 passed"))


def test_the_plugin_leaves_other_tests_alone(tmp_path):
    (tmp_path / "pyproject.toml").touch()
    (tmp_path / "test_other.py").write_text("import sys\ndef test_light():\n    assert 'numpy' not in sys.modules\n")
    assert "1 passed" in pytest_in(tmp_path)


def test_the_example_passes():
    result = run_suite(ROOT / "examples" / "microkiln.toml", select="host or corstone or an386 and ram", jobs=1)
    assert [case.failures for case in result.cases] == [[]] * 3
    assert result.cases[0].result.accuracy["samples"] == 200
    flags = re.findall(r"--[a-z]+", Path(EXAMPLE.with_name("github-workflow.yml")).read_text())
    assert set(flags) <= {flag for option in sys.modules["microkiln.cli.suites"].test.params for flag in option.opts}


def test_a_case_with_nothing_to_compare_with_reads_pass_nowhere(suite, tmp_path, capfd):
    microkiln.compile(tmp_path / "small.tflite", "corstone-300", project="tflite", name="streams").write(tmp_path)
    path = suite('[[case]]\nmodel = "streams.tflite"\nboards = ["corstone-300"]\n')
    files = {"--junit": tmp_path / "a.xml", "--markdown": tmp_path / "a.md", "--report": tmp_path / "a.html"}
    assert main(["test", str(path), *(str(each) for pair in files.items() for each in pair)]) == 0
    for text in ("".join(capfd.readouterr()), *(file.read_text() for file in files.values())):
        assert "not compared" in text.lower() and "0 of 3" in text
        assert not re.search(r"PASS|\| pass|1 passed|\] passed", text)
    assert ElementTree.parse(files["--junit"]).find(".//skipped") is not None
    facts = run_suite(path).to_json()
    assert (facts["passed"], facts["not_compared"], facts["cases"][0]["status"]) == (0, 1, "NOT COMPARED")
    (tmp_path / "test_own.py").write_text(
        "def test_own(microkiln_run):\n    microkiln_run('streams.tflite', 'corstone-300')\n"
    )
    assert "2 skipped" in pytest_in(tmp_path)
