"""The generated driver, on the emulator."""

import pytest
from elftools.elf.elffile import ELFFile

import microkiln
from microkiln.boards.ethos_u.operations import Kind
from microkiln.errors import CheckFailed, Refusal
from tests.support.environment import ARM_TOOLCHAINS
from tests.support.firmware import PRELUDE, build_files
from tests.support.npu_graphs import adder, copier

BOARD = "corstone-300"
MAIN = "firmware/main.c"
ADDING = """
#include "../model/net.h"
static net_arena arena;
#define A (*(int8_t *)net_input(&arena, 0))
#define B (*(int8_t *)net_input(&arena, 1))
#define RESULT (*(const volatile int8_t *)net_output(&arena, 0))
#define RUN() net_run(&arena, 0)
"""


def build(folder, main, graph=None, toolchain="zig", flags=()):
    files = microkiln.compile(graph or adder(), BOARD).files
    return build_files(folder, files | {MAIN: PRELUDE + main}, BOARD, toolchain, flags)


def passes(image, **options):
    result = microkiln.run(image, BOARD, timeout=20, **options)
    assert result.firmware_exit == 0, result.console
    return result


@pytest.mark.parametrize("toolchain", ARM_TOOLCHAINS)
@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_the_default_hooks_suffice(tmp_path, toolchain, level):
    main = """int main(void) {
        REGISTER(0xE000ED14) = 1 << 16; /* the data cache is on */
        A = 3, B = 4;
        CHECK(RUN() == MICROKILN_OK && RESULT == 7);
        const uint32_t last_line = (uint32_t)&arena + NET_ARENA_BYTES - 32;
        CHECK(NET_ARENA_ALIGN == 32 && REGISTER(0xE000EF68) == last_line && REGISTER(0xE000EF5C) == last_line);
        A = 5;
        CHECK(RUN() == MICROKILN_OK && RESULT == 9);
        return 0;
    }"""
    passes(build(tmp_path, ADDING + main, toolchain=toolchain, flags=[level]))


@pytest.mark.parametrize("toolchain", ARM_TOOLCHAINS)
def test_hooks_come_in_order_on_exactly_the_pools(tmp_path, toolchain):
    main = r"""
    #include "../model/net.h"
    static net_arena arena;
    static net_fast fast;
    static volatile int signalled;
    static void range(const char *what, const void *address, size_t bytes) {
        microkiln_console_write(what);
        microkiln_console_write(NPU(4) & 1 ? " while running\n"
            : address == &arena && bytes == sizeof arena ? " arena\n"
            : address == &fast && bytes == sizeof fast ? " fast\n" : " something else\n");
    }
    void microkiln_cache_clean(const void *address, size_t bytes) { range("clean", address, bytes); }
    void microkiln_cache_invalidate(void *address, size_t bytes) { range("invalidate", address, bytes); }
    void microkiln_npu_lock(void) { microkiln_console_write("lock\n"); }
    void microkiln_npu_unlock(void) { microkiln_console_write("unlock\n"); }
    void microkiln_npu_signal(void) { microkiln_console_write("signal\n"); signalled = 1; }
    int microkiln_npu_wait(uint32_t timeout_ms) {
        microkiln_console_write(timeout_ms == 10000 ? "wait\n" : "odd wait\n");
        while (!signalled)
            DO("wfe");
        return 0;
    }
    int main(void) {
        net_memory memory = {&arena, 0, 0};
        CHECK(net_run_with(&memory) == MICROKILN_E_ARGUMENT);
        memory.fast = fast.bytes + 4;
        CHECK(net_run_with(&memory) == MICROKILN_E_ARGUMENT);
        memory.fast = &fast;
        *(int8_t *)net_input(&arena, 0) = 42;
        CHECK(net_run_with(&memory) == MICROKILN_OK && *(const int8_t *)net_output(&arena, 0) == 42);
        CHECK(fast.bytes[0] == 42 && NET_FAST_BYTES == 512);
        return 0;
    }"""
    console = passes(build(tmp_path, main, copier(), toolchain), npu="ethos-u65-256").console
    assert console.splitlines() == [
        *("lock", "clean arena", "clean fast", "wait", "signal", "invalidate arena", "invalidate fast", "unlock")
    ]


@pytest.mark.parametrize("npu", ["ethos-u55-256", "ethos-u65-256"])
def test_another_npu_is_a_configuration_error(tmp_path, npu):
    main = "int main(void) { CHECK(RUN() == MICROKILN_E_NPU_CONFIG); return 0; }"
    assert passes(build(tmp_path, ADDING + main), npu=npu).cycles["npu"] == 0


def test_so_is_none(tmp_path):
    main = """int main(void) {
        CHECK(microkiln_npu_init(0) == MICROKILN_E_ARGUMENT && RUN() == MICROKILN_E_NPU_CONFIG);
        CHECK(microkiln_npu_init((void *)0x48103000) == MICROKILN_E_NPU_CONFIG && RUN() == MICROKILN_E_NPU_CONFIG);
        CHECK(microkiln_npu_init((void *)0x48102000) == MICROKILN_OK && RUN() == MICROKILN_OK);
        return 0;
    }"""
    passes(build(tmp_path, ADDING + main))


def test_a_fault_is_returned_and_the_next_run_works(tmp_path):
    main = """int main(void) {
        CHECK(net_run((void *)0x20000000, 0) == MICROKILN_E_NPU_FAULT);
        A = 1, B = 2;
        CHECK(RUN() == MICROKILN_OK && RESULT == 3);
        microkiln_console_write("recovered");
        return 0;
    }"""
    console = bytearray()
    with pytest.raises(CheckFailed, match="layer 0 of net: region 1 is in dtcm"):
        microkiln.run(build(tmp_path, ADDING + main), BOARD, _echo=console.extend)
    assert console == b"recovered"


def test_after_a_timeout_the_npu_leaves_memory_alone(tmp_path):
    main = """
    static volatile int patient, signals, was_running;
    void microkiln_npu_signal(void) { signals++; }
    int microkiln_npu_wait(uint32_t timeout_ms) {
        (void)timeout_ms;
        was_running = NPU(4) & 1;
        while (patient && !signals)
            DO("wfe");
        return patient ? signals--, 0 : -1;
    }
    int main(void) {
        A = 1, B = 2;
        CHECK(RUN() == MICROKILN_E_TIMEOUT && was_running);
        for (volatile int i = 0; i < 100000; i++)
            continue;
        CHECK(RESULT == 0 && !(NPU(4) & 1));
        patient = signals = 1; /* as if the interrupt had come just too late */
        CHECK(RUN() == MICROKILN_OK && RESULT == 3 && signals == 0);
        return 0;
    }"""
    passes(build(tmp_path, ADDING + main))


@pytest.mark.parametrize("toolchain", ARM_TOOLCHAINS)
def test_the_default_wait_gives_up_in_about_the_time_set(tmp_path, toolchain):
    main = """int main(void) {
        DO("cpsid i");
        CHECK(RUN() == MICROKILN_E_TIMEOUT);
        DO("cpsie i"); /* its interrupt is still pending */
        A = 1, B = 2;
        CHECK(RUN() == MICROKILN_OK && RESULT == 3);
        return 0;
    }"""
    image = build(tmp_path, ADDING + main, toolchain=toolchain, flags=["-DMICROKILN_NPU_TIMEOUT_MS=50"])
    assert 50 <= passes(image).latency_ms < 150


def test_the_self_tests_own_wait_gives_up_too(tmp_path):
    files = dict(microkiln.compile(adder(), BOARD).files)
    files["firmware/startup.c"] = files["firmware/startup.c"].replace("1u << 24", "0")
    result = microkiln.run(build_files(tmp_path, files, BOARD), BOARD)
    assert (result.console, round(result.latency_ms, -1)) == ("FAIL\n", 10_000)


@pytest.mark.parametrize("toolchain", ARM_TOOLCHAINS)
def test_two_projects_link_with_one_driver(tmp_path, toolchain):
    other = microkiln.compile(adder(Kind.SUB, "other"), BOARD, project="sources").files
    assert "microkiln_npu.c" in other
    main = """
    #include "../second/other.h"
    int main(void) {
        A = 9, B = 2;
        CHECK(RUN() == MICROKILN_OK && RESULT == 11);
        CHECK(other_run(&arena, 0) == MICROKILN_OK && RESULT == 7);
        return 0;
    }"""
    files = {f"second/{name}": text for name, text in other.items()} | microkiln.compile(adder(), BOARD).files
    passes(build_files(tmp_path, files | {MAIN: PRELUDE + ADDING + main}, BOARD, toolchain))
    for folder, name in (("model", "net"), ("second", "other")):
        with (tmp_path / "build" / folder / f"{name}_constants.c.o").open("rb") as file:
            assert ELFFile(file).get_section_by_name(f".rodata.{name}.commands")["sh_addralign"] == 16


@pytest.mark.parametrize("toolchain", ARM_TOOLCHAINS)
@pytest.mark.parametrize(("graph", "npu"), [(adder(), "ethos-u55-128"), (copier(), "ethos-u65-256")])
def test_the_self_test_says_what_it_compares_with(tmp_path, graph, npu, toolchain):
    files = microkiln.compile(graph, BOARD).files
    assert "model of the NPU" in files[MAIN].splitlines()[0]
    assert passes(build_files(tmp_path, files, BOARD, toolchain), npu=npu).console == "PASS\n"


def test_the_self_test_fails_on_another_answer(tmp_path):
    files = microkiln.compile(adder(Kind.SUB), BOARD).files | {MAIN: microkiln.compile(adder(), BOARD).files[MAIN]}
    result = microkiln.run(build_files(tmp_path, files, BOARD), BOARD)
    assert (result.console, result.firmware_exit) == ("FAIL\n", 1)


def test_a_stream_beyond_the_model_compiles_with_a_self_test_that_compares_nothing(tmp_path):
    files = microkiln.compile(adder(ACTIVATION=3), BOARD).files
    assert "its outputs were not compared" in files[MAIN]
    with pytest.raises(Refusal, match=r"layer 0 of net: .* does not cover .*tanh"):
        microkiln.run(build_files(tmp_path, files, BOARD), BOARD)


def test_a_model_cannot_take_the_drivers_name():
    with pytest.raises(Refusal, match="not free"):
        microkiln.compile(adder(), BOARD, name="microkiln_npu")
