"""Writing a project, building it, and its self-test."""

import re
import subprocess
import sys

import pytest

import microkiln
from microkiln.compiler.frontends.text import parse_graph
from microkiln.errors import InternalError, Refusal
from tests.support.environment import ARM_TOOLCHAINS, EXAMPLE, needs_host_gcc, needs_make, needs_qemu

BOARD = "mps2-an386"


@pytest.fixture
def folder(tmp_path):
    return microkiln.compile(EXAMPLE, BOARD).write(tmp_path / "my project")


@pytest.mark.parametrize("toolchain", ARM_TOOLCHAINS)
def test_a_moved_project_builds_and_passes(folder, toolchain):
    moved = folder.rename(folder.with_name("elsewhere"))
    image = microkiln.build(moved, toolchain=toolchain)
    assert image == moved / "build" / "firmware.elf"
    result = microkiln.run(image, BOARD)
    assert (result.console, result.firmware_exit, result.match) == ("PASS\n", 0, None)


@needs_make
@needs_qemu
@pytest.mark.parametrize("toolchain", ARM_TOOLCHAINS)
def test_make_builds_what_the_readme_boots_on_qemu(folder, toolchain):
    subprocess.run(["make", f"TOOLCHAIN={toolchain}", f"PYTHON={sys.executable}"], cwd=folder, check=True)
    command = re.search(r"qemu-system-arm .*", (folder / "README.md").read_text())[0].split()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=60)
    assert (done.returncode, done.stdout + done.stderr) == (0, "PASS\n")


@needs_qemu
def test_without_a_debugger_semihosting_is_stepped_over(folder):
    """The console is replaced by one that uses semihosting and then reports through the board's UART."""
    with (folder / "firmware" / "main.c").open("a") as main:
        main.write("""
            int microkiln_semihost(int operation, const void *argument);
            void microkiln_console_write(const char *text) {
                volatile uint32_t *uart = (volatile uint32_t *)0x40004000;
                microkiln_semihost(4, text);
                uart[4] = 16, uart[2] = 1;
                while (*text) uart[0] = (uint32_t)*text++;
                *(volatile uint32_t *)0xE000ED0C = 0x05FA0004; /* reset, at which QEMU is told to end */
            }
        """)
    command = ["qemu-system-arm", "-M", BOARD, "-nographic", "-no-reboot", "-kernel", microkiln.build(folder)]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=60)
    assert (done.returncode, done.stdout) == (0, "PASS\n")


@needs_host_gcc
def test_a_host_project_is_a_program(tmp_path):
    image = microkiln.build(microkiln.compile(EXAMPLE, "host", toolchain="gcc").write(tmp_path))
    assert subprocess.run([image], capture_output=True, text=True, check=True).stdout == "PASS\n"


def test_the_self_test_can_fail(folder):
    source = folder / "model" / "digits.c"
    source.write_text(source.read_text().replace("LAYER(6, digits_layer_6(arena));", "(void)digits_layer_6;"))
    result = microkiln.run(microkiln.build(folder), BOARD)
    assert (result.console, result.firmware_exit) == ("FAIL\n", 1)


def test_one_changed_weight_fails_the_self_test(folder):
    source = folder / "model" / "digits_constants.c"
    source.write_text(
        re.sub(r"(= \{\s+-?)(\d+)", lambda found: f"{found[1]}{int(found[2]) ^ 1}", source.read_text(), count=1)
    )
    assert microkiln.run(microkiln.build(folder), BOARD).console == "FAIL\n"


@pytest.mark.parametrize(("error", "verdict"), [(2e-7, "PASS\n"), (1e-5, "FAIL\n")])
def test_float_outputs_are_compared_within_a_tolerance(tmp_path, error, verdict):
    graph = parse_graph("""
        input %x: float32[8]
        %y: float32[8] = ADD(%x, %x)
        output %y
    """)
    main = microkiln.compile(graph, BOARD).write(tmp_path) / "firmware" / "main.c"
    main.write_text(re.sub(r"(_expected0\[8] = \{\s+)", rf"\g<1>(1 + {error}f) * ", main.read_text()))
    assert microkiln.run(microkiln.build(tmp_path), BOARD).console == verdict


def test_a_failed_build_shows_the_compilers_words_and_leaves_no_image(folder):
    image = microkiln.build(folder)
    (folder / "firmware" / "main.c").write_text("#error mine\n")
    with pytest.raises(InternalError, match=r"main.c:1:2: error: mine"):
        microkiln.build(folder)
    assert not image.exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"schema": 1', '"schema": 2', "has schema 2; this microkiln reads 1"),
        ('"board"', '"bored"', "missing required field `board`"),
        ("firmware/main.c", "../main.c", "not a file of the project"),
        ("{", "", "microkiln.json: "),
    ],
)
def test_a_bad_manifest_is_refused(folder, old, new, message):
    manifest = folder / "microkiln.json"
    manifest.write_text(manifest.read_text().replace(old, new))
    with pytest.raises(Refusal, match=message):
        microkiln.build(folder)


def test_a_model_that_does_not_fit_is_refused():
    graph = parse_graph("""
        input %x: int8[5000000] q(1.0, 0)
        %y: int8[5000000] q(1.0, 0) = RESHAPE(%x) {"shape": [5000000]}
        output %y
    """)
    with pytest.raises(
        Refusal, match=r"needs 5,000,\d+ bytes of RAM, but ssram23 on mps2-an386 has 4,194,304.*arena=psram"
    ):
        microkiln.compile(graph, BOARD)


@needs_make
def test_make_builds_again_when_the_flags_change(folder):
    def make(*settings):
        return subprocess.check_output(["make", f"PYTHON={sys.executable}", *settings], cwd=folder, text=True)

    assert "-c model/digits.c" in make()
    assert "-c model" not in make()
    assert "-Os -c model/digits.c" in make("CFLAGS=-Os")
    microkiln.build(folder)
    assert "-Os -c model/digits.c" in make("CFLAGS=-Os")
