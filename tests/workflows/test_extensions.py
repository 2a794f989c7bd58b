"""Loading extensions, and the one that `new-extension` writes."""

import json
import os
import subprocess
import sys

import pytest

import microkiln
from microkiln.cli.main import main
from microkiln.errors import CheckFailed, Refusal
from microkiln.workflows.conformance.operators import GENERATORS
from microkiln.workflows.extensions import backend_options
from microkiln.workflows.scaffold import new_extension
from tests.support.environment import ARM_TOOLCHAINS, EXAMPLE, SHARED, needs_shared
from tests.support.random_graphs import Random, graph_of
from tests.support.scaffold import INTERRUPT_DRIVEN, scaffold

M4 = "mps2-an386"
BACKEND = """
import microkiln
class Mine(microkiln.Backend):
    name = {name!r}
    def patterns(self): return []
    def lower(self, region, board): raise NotImplementedError
class Brings(microkiln.Extension):
    def backends(self): return [Mine()]
"""


def package(folder, **modules):
    for name, text in ({"__init__": ""} | modules).items():
        path = folder / "microkiln_extension" / f"{name.replace('_in_', '/')}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return folder


def command(*arguments, **options):
    arguments = [sys.executable, "-m", "microkiln", *map(str, arguments)]
    return subprocess.run(arguments, capture_output=True, text=True, **options)


def test_which_modules_are_scanned(tmp_path):
    names = ["plain", "_private", "__special", "sub_in___init__", "sub_in_deep", "__init__"]
    modules = {module: BACKEND.format(name=f"scan{number}") for number, module in enumerate(names)}
    path = list(sys.path)
    for _ in range(2):
        microkiln.load_extensions([package(tmp_path, **modules, abstract="from microkiln import Extension")])
    assert {name for name in backend_options() if name.startswith("scan")} == {f"scan{n}" for n in (0, 2, 3, 4, 5)}
    assert sys.path == path
    assert "microkiln_extension" not in sys.modules


def test_several_folders_each_import_their_own_modules(tmp_path):
    imports = "from microkiln_extension._name import NAME\nfrom ._name import NAME as SAME\nassert NAME is SAME\n"
    backend = imports + BACKEND.replace("{name!r}", "NAME")
    microkiln.load_extensions([package(tmp_path / n, backend=backend, _name=f"NAME = {n!r}") for n in ("one", "two")])
    assert backend_options().keys() >= {"one", "two"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nimport absent_module", "broken.py, line 2: ModuleNotFoundError: No module named 'absent_module'"),
        ("\n\ndef (", "broken.py, line 3: SyntaxError"),
        ("raise SystemExit(4)", "broken.py, line 1: SystemExit"),
        ("import microkiln\nmicrokiln.Option(None, '')", "broken.py, line 2: TypeError: an option's default must"),
        (BACKEND.format(name="c"), "already a backend called 'c'"),
        (BACKEND.format(name="a b"), "a backend's name must be"),
    ],
)
def test_a_broken_extension_is_reported(tmp_path, text, message):
    path = list(sys.path)
    with pytest.raises(Refusal, match=f"cannot load the extension in {tmp_path}: .*{message}"):
        microkiln.load_extensions(package(tmp_path, broken=text))
    assert sys.path == path


def test_a_folder_without_the_package_is_refused(tmp_path, capsys):
    assert main(["run", str(EXAMPLE), "--board", M4, "--extension", str(tmp_path)]) == 2
    assert f"{tmp_path} has no package microkiln_extension" in capsys.readouterr().err


def test_the_variable_and_entry_points_load_but_the_current_folder_does_not(tmp_path):
    package(tmp_path, beside=BACKEND.format(name="beside"))
    model = tmp_path / "model.tflite"
    model.write_bytes(EXAMPLE.read_bytes())
    folders = [package(tmp_path / name, backend=BACKEND.format(name=name)) for name in ("first", "second")]
    site = tmp_path / "site"
    (site / "thing-1.dist-info").mkdir(parents=True)
    (site / "thing-1.dist-info" / "METADATA").write_text("Name: thing\nVersion: 1\n")
    (site / "thing-1.dist-info" / "entry_points.txt").write_text("[microkiln.extensions]\na = a:Brings\nb = b\n")
    for name in "ab":
        (site / f"{name}.py").write_text(BACKEND.format(name=f"installed_{name}"))
    environment = os.environ | {
        "MICROKILN_EXTENSIONS": os.pathsep.join(map(str, folders)),
        "PYTHONPATH": os.pathsep.join([str(site), os.environ.get("PYTHONPATH", "")]),
    }
    done = command("run", model, "--board", M4, "--target", "beside", cwd=tmp_path, env=environment)
    assert done.returncode == 2
    assert "c, installed_a, installed_b, first, second." in done.stderr


@needs_shared
def test_the_scaffold_runs_kws_at_once(tmp_path):
    assert command("new-extension", "my_npu", "-o", "ext", cwd=tmp_path).returncode == 0
    model = SHARED / "models" / "kws_ref_model.tflite"
    answers = model.with_suffix(".npz")
    arguments = "run", model, "--board", M4, "--extension", "ext", "--target", "my_npu"
    assert "Device cycles" in command(*arguments, cwd=tmp_path).stdout
    done = command(*arguments, "--input", answers, "--expect", answers, "--json", "--dump-offloads", "-", cwd=tmp_path)
    result = json.loads(done.stdout)
    assert result["match"]
    offloaded = [layer for layer in result["layers"] if layer["target"] == "my_npu"]
    assert [layer["source_ops"] for layer in offloaded] == [[2], [4], [6], [8], [11]]
    assert all(layer["macs"] / 32 < layer["device_cycles"] < layer["cycles"] for layer in offloaded)
    assert result["cycles"]["npu"] == sum(layer["device_cycles"] for layer in offloaded)
    assert "my_npu: 5" in done.stderr


def test_the_scaffolds_own_tests_pass(tmp_path):
    new_extension("Odd-name", tmp_path)
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True)
    assert "4 passed" in done.stdout


def test_the_scaffold_replaces_nothing_and_takes_no_used_name(tmp_path):
    new_extension("fresh", tmp_path)
    with pytest.raises(Refusal, match="already has README"):
        new_extension("fresh", tmp_path)
    with pytest.raises(Refusal, match="already a backend called 'arm-dsp'"):
        new_extension("arm-dsp", tmp_path / "other")


@pytest.mark.parametrize("toolchain", ARM_TOOLCHAINS)
def test_a_project_with_an_extension_builds_and_passes(tmp_path, toolchain):
    name = scaffold(tmp_path / "ext")
    for _ in range(2):
        folder = microkiln.compile(EXAMPLE, M4, target=name).write(tmp_path / "project")
    image = microkiln.build(folder, toolchain=toolchain)
    result = microkiln.run(image, M4, target=name)
    assert (result.console, result.cycles["npu"] > 0) == ("PASS\n", True)
    with pytest.raises(CheckFailed, match=f"a read of unmapped address 0x4f000000, at .* in {name}_open"):
        microkiln.run(image, M4)


def test_options_from_the_command_line(tmp_path, capsys):
    name = scaffold(tmp_path)

    def run(*arguments):
        status = main(["run", str(EXAMPLE), "--board", M4, *arguments, "--json"])
        return status, json.loads(capsys.readouterr().out)

    _, roomy = run("--target", name)
    _, tight = run("--target", f"{name} --local-ram=120,c")
    assert tight["match"]
    assert tight["cycles"]["npu"] > roomy["cycles"]["npu"]
    assert run("--target", f"{name},c", f"--target-{name}-local-ram", "120")[1] == tight
    for arguments, message in [
        (["--target", name, f"--target-{name}-ram=1"], "no option 'ram'. The options are:\n  local-ram (int, default"),
        (["--target", f"{name} --local-ram=big"], "must be of type int, not 'big'. The options are:\n  local-ram"),
        ([f"--target-{name}-local-ram", "1"], "the target does not name it"),
        (["--target-nobody-x", "1"], "names no backend"),
    ]:
        status, result = run(*arguments)
        assert status == 2
        assert message in result["error"]["message"]
    assert main(["compile", "--help"]) == 0
    assert f"--target-{name}-local-ram INT" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            ("templates/driver.c", "; UNIT[BUSY];", "; 0;"),
            r"written while the unit was busy, at .* layer 2, operator 2",
        ),
        (("backend.py", '    setup = "', '    unused = "'), "written while the unit was off"),
        (("templates/driver.c", "(uintptr_t)input", "(uintptr_t)input + 0x30000000"), "at unmapped address .* layer 2"),
        (("device.py", "IDENTITY = 0x4D4B0001", "IDENTITY = 1"), "digits_run returned the error -4"),
        (("templates/driver.c", "return execute(MULTIPLY)", "return execute(MULTIPLY) - 5"), "returned the error -5"),
    ],
)
def test_the_driver_really_runs(tmp_path, edit, message):
    with pytest.raises(CheckFailed, match=message):
        microkiln.run(EXAMPLE, M4, target=scaffold(tmp_path, edit))


def test_a_device_needs_a_free_address_on_unicorn(tmp_path):
    name = scaffold(tmp_path, ("device.py", "0x4F00_0000", "0x2000_0000"), ("backend.py", "not board.is_host", "True"))
    with pytest.raises(Refusal, match="registers at 0x20000000 of MatrixUnit are not whole, free"):
        microkiln.run(EXAMPLE, M4, target=name)
    with pytest.raises(Refusal, match="has a device model, which needs an emulated board"):
        microkiln.run(EXAMPLE, "host", target=name)


@pytest.mark.parametrize(
    "edit",
    [
        ("device.py", "+ 2**30) >> 31", ") >> 31"),
        ("backend.py", "low=stage.low", "low=-128"),
        ("backend.py", "axis.taps > 1 or axis.outputs != axis.size or axis.is_padded", "axis.taps > 1"),
    ],
)
def test_the_conformance_kit_finds_a_planted_fault(tmp_path, edit):
    with pytest.raises(CheckFailed, match=r"values wrong in:\ngraph|outside its arena"):
        microkiln.check_backend(scaffold(tmp_path, edit))


def test_the_kit_says_when_a_pattern_is_untested(tmp_path):
    name = scaffold(tmp_path)
    with pytest.raises(CheckFailed, match=f"{name}.dense took none of"):
        microkiln.check_backend(f"{name} --local-ram=1", patterns=[f"{name}.dense"])


def test_the_built_in_backends_conform():
    for name, generate in GENERATORS.items():
        assert graph_of([generate(Random(0))]).nodes[0].op.name == name
    names = "add", "average_pool_2d", "conv_2d", "depthwise_conv_2d", "fully_connected", "max_pool_2d"
    tuned = [f"arm-dsp.{name}" for name in names]
    assert set(microkiln.check_backend("arm-dsp", cases=4, seed=1, patterns=tuned).values()) == {4}
    assert set(microkiln.check_backend("arm-fpu", cases=2).values()) == {2}
    drawn = [f"c.{name.lower()}" for name in sorted(GENERATORS.keys() - {"RESHAPE"})[::4]]
    assert set(microkiln.check_backend("c", "host", cases=2, patterns=drawn).values()) == {2}


def test_a_driver_can_sleep_until_its_interrupt(tmp_path):
    result = microkiln.run(EXAMPLE, M4, target=scaffold(tmp_path, *INTERRUPT_DRIVEN))
    assert result.match
    assert 0 < result.cycles["total"] - result.cycles["cpu"] <= result.cycles["npu"] / 4


def test_an_interrupt_that_is_never_cleared_is_reported(tmp_path):
    name = scaffold(tmp_path, *INTERRUPT_DRIVEN, ("templates/driver.c", "done = !UNIT[BUSY]", "done = 1"))
    with pytest.raises(CheckFailed, match=r"nothing clears interrupt 40, .* layer 2"):
        microkiln.run(EXAMPLE, M4, target=name)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (("backend.py", 'is_op("CONV_2D")', 'is_op("CONV2D")'), "no operator CONV2D; there are ABS, ADD"),
        (("backend.py", '"CONV_2D")(*operands)', '"CONV_2D").has_attr({"strides": 1})'), "it has activation, stride"),
        (("backend.py", '"CONV_2D")(*operands)', '"CONV_2D")(wildcard())'), "CONV_2D has 3 inputs, not 1"),
        (("backend.py", "        return True\n", "        return None\n"), "returned None"),
        (("backend.py", "returns_status=True", "returns_status=False"), "ignored without returns_status=True"),
        (("backend.py", "records.view(np.uint8)", "records"), "must be a numpy array of numbers"),
        (("backend.py", "def devices(", "passes_before_partition = lambda _: [len]\n    def devices("), "is no pass"),
        (("device.py", "    address = 0x", "    adress = 0x"), "DeviceModels with an address"),
        (
            ("device.py", "Register.TARGET] + index", "Register.ID] * 0 + index"),
            "write to read-only address 0x00000000",
        ),
    ],
)
def test_an_authors_mistake_gets_a_clear_error(tmp_path, edit, message):
    with pytest.raises((Refusal, CheckFailed), match=message):
        microkiln.run(EXAMPLE, M4, target=scaffold(tmp_path, edit))


def test_modules_beside_two_packages_stay_apart(tmp_path):
    for name in ("left", "right"):
        package(tmp_path / name, backend="from beside import NAME\n" + BACKEND.replace("{name!r}", "NAME"))
        (tmp_path / name / "beside.py").write_text(f"NAME = {name!r}")
        microkiln.load_extensions(tmp_path / name)
    assert backend_options().keys() >= {"left", "right"}


def test_a_misspelt_backends_method_gets_a_warning(tmp_path):
    with pytest.warns(UserWarning, match=r"Brings in .* has no backends\(\) method"):
        microkiln.load_extensions(package(tmp_path, backend=BACKEND.format(name="x").replace("backends", "backend")))
