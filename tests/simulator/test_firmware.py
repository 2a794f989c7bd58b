"""Images that we did not generate: counting and semihosting."""

import subprocess

import pytest

import microkiln
from microkiln.boards import find_board
from microkiln.compiler.project.firmware import LINKER_SCRIPT, boot_files
from microkiln.errors import Refusal
from microkiln.simulator.building.toolchain import Toolchain
from tests.support.environment import needs_arm_gcc, needs_qemu

M4 = find_board("mps2-an386")


def build_assembly(folder, body, board=M4):
    """An image that runs `body` from reset, and exits in three more instructions."""
    source = f"""
        .syntax unified
        .thumb
        .section .vectors, "a"
        .word __stack_top, reset_handler
        .text
        .global reset_handler
        .thumb_func
    reset_handler:
        {body}
        movs r0, #0x18
        ldr r1, =0x20026
        bkpt 0xab
    """
    (folder / "firmware").mkdir(exist_ok=True)
    (folder / "start.S").write_text(source)
    (folder / LINKER_SCRIPT).write_text(boot_files(board, 0)[LINKER_SCRIPT])
    return Toolchain("zig", board).firmware(folder, ["start.S"], LINKER_SCRIPT)


@pytest.mark.parametrize(
    ("board", "body", "instructions", "cycles"),
    [
        ("mps2-an386", "mov r2, sp; ldr r0, [r2]; ldr r1, [r2]; str r1, [r2]; nop; ldrb r0, [r2]", 6, 8),
        ("mps2-an386", "push {r4-r7}; pop {r4-r7}; ldrd r0, r1, [sp]; movs r0, #1; udiv r0, r0, r0", 5, 21),
        ("mps2-an386", "movs r0, #100; 1: subs r0, #1; bne 1b", 201, 399),
        ("mps2-an386", "cmp r0, r0; itte ne; movne r0, #1; movne r1, #1; moveq r2, #1", 5, 5),
        ("generic-m0plus", "ldr r0, [sp]; ldr r1, [sp]; movs r0, #100; 1: subs r0, #1; bne 1b", 203, 304),
    ],
)
def test_counts_follow_the_rule(tmp_path, board, body, instructions, cycles):
    empty, full = (microkiln.run(build_assembly(tmp_path, code, find_board(board)), board) for code in ("", body))
    assert full.instructions - empty.instructions == instructions
    assert full.cycles["total"] - empty.cycles["total"] == cycles


@needs_arm_gcc
@pytest.mark.parametrize("engine", ["unicorn", pytest.param("qemu", marks=needs_qemu)])
def test_newlib_prints_and_exits_through_semihosting(tmp_path, engine):
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include <stdlib.h>
        void initialise_monitor_handles(void);
        void _fini(void) {}
        void *_sbrk(int bytes) { static char heap[16384], *top = heap; return (top += bytes) - bytes; }
        int main(void) {
            char text[8] = "";
            initialise_monitor_handles();
            FILE *file = fopen("note", "w+");
            fputs("kept", file);
            rewind(file);
            printf("%s %d\\n", fgets(text, sizeof text, file), fopen("absent", "r") == NULL);
            exit(7);
        }
    """)
    for name, text in boot_files(M4, 8192).items():
        (tmp_path / name.removeprefix("firmware/")).write_text(text)
    flags = "-mcpu=cortex-m4 -Wl,--defsym=end=0 --specs=rdimon.specs -nostartfiles -T link.ld -Wl,--gc-sections"
    subprocess.run(
        ["arm-none-eabi-gcc", *flags.split(), "main.c", "startup.c", "-o", "a.elf"], cwd=tmp_path, check=True
    )
    result = microkiln.run(tmp_path / "a.elf", M4, engine=engine)
    assert (result.console, result.firmware_exit, result.passed) == ("kept 1\n", 7, False)
    assert not (tmp_path / "note").exists()


def test_a_damaged_or_misplaced_image_is_refused(tmp_path):
    image = build_assembly(tmp_path, "")
    with pytest.raises(Refusal, match="outside the memories of mps2-an521"):
        microkiln.run(image, "mps2-an521")
    with pytest.raises(Refusal, match="needs an emulated board"):
        microkiln.run(image, "host")
    image.write_bytes(image.read_bytes()[:100])
    with pytest.raises(Refusal, match="truncated or damaged"):
        microkiln.run(image, M4)
