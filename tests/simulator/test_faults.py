"""Faults planted in a kernel. Each must end in a message with the address, the function and the layer."""

import numpy as np
import pytest

import microkiln
from microkiln import Backend, Option, Pattern, is_op
from microkiln.compiler.backends import register_backend
from microkiln.compiler.interface.kernel import Function, Kernel, RowWalk
from microkiln.errors import CheckFailed
from microkiln.simulator.image import Image
from tests.support.environment import EXAMPLE

FAULTS = {
    "read": ("*out.base = *(volatile int8_t *)0x70000000;", "fault", "a read of unmapped address 0x70000000"),
    "write": ("*(volatile int *)0x70000004 = 1;", "fault", "a write to unmapped address 0x70000004"),
    "flash": ("*(volatile int *)0x100 = 1;", "fault", "a write to read-only address 0x00000100"),
    "jump": ("((void (*)(void))0x70000001)(); *out.base = 0;", "fault", "a jump to unmapped address 0x70000000"),
    "undefined": ('__asm__ volatile("udf #1");', "fault", "an undefined instruction"),
    "breakpoint": ('__asm__ volatile("bkpt #1");', "fault", "a breakpoint"),
    "frame": ("volatile char big[9000]; big[first] = 1; *out.base = big[0];", "stack-overflow", "a stack overflow"),
    "recursion": ("@self@(in, out, first + 1, end); *out.base = 0;", "stack-overflow", "a stack overflow"),
    "spin": ('__asm__ volatile("1: b 1b");', "timeout", "an endless loop"),
    "loop": ('__asm__ volatile("1: nop; b 1b");', "timeout", r"an endless loop \([\d,]+ instr"),
    "sleep": ('__asm__ volatile("wfi");', "timeout", "an endless wait for an interrupt"),
}


class Planted(Backend):
    name = "planted"
    statement = Option("", "The kernel's body.")

    def patterns(self):
        return [Pattern("pool", is_op("MAX_POOL_2D"))]

    def lower(self, region, board):
        signature = "__attribute__((noinline)) void @self@(input_rows in, output_rows out, int first, int end)"
        entry = Function("planted", f"{signature} {{ {self.statement} }}\n")
        return Kernel(entry, (RowWalk.whole(region.inputs[0]),), rows=1)


register_backend(Planted())


def planted(statement):
    return {"target": "planted", "target_options": {"planted": {"statement": statement}}}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_located(fault):
    statement, code, what = FAULTS[fault]
    options = planted(statement)
    where = r"at 0x0000[0-9a-f]{4} in digits_planted_0, layer 4, operator 4 \(MAX_POOL_2D\)"
    with pytest.raises(CheckFailed, match=f"{what}.*, {where}") as failure:
        microkiln.run(EXAMPLE, "mps2-an386", **options)
    assert failure.value.code == code


@pytest.mark.parametrize("board", ["host", "mps2-an386"])
def test_a_write_past_the_arena_is_caught(board):
    arena = microkiln.compile(EXAMPLE, board, **planted(""))._program.plan
    offset = next(offset for tensor, offset in arena.offsets.items() if "max_pool" in tensor.name)
    options = planted(f"out.base[{arena.arena_bytes - offset}] = 0;")
    with pytest.raises(CheckFailed, match="digits_run wrote outside its arena on sample 0"):
        microkiln.run(EXAMPLE, board, **options)


def test_a_fault_in_a_written_project_names_the_exact_instruction(tmp_path):
    options = planted('__asm__ volatile("nop; nop; ldr r0, [%0]" :: "r"(0x70000000) : "r0");')
    image = microkiln.build(microkiln.compile(EXAMPLE, "mps2-an386", **options).write(tmp_path))
    load = Image.read(image).functions["digits_planted_0"].stop - 4  # just before the return
    with pytest.raises(CheckFailed, match=f"at {load:#010x} in digits_planted_0, layer 4 of digits"):
        microkiln.run(image, "mps2-an386")


def test_the_timeout_ends_a_run():
    options = planted(FAULTS["loop"][0])
    with pytest.raises(CheckFailed, match="still running after 1e-06 s"):
        microkiln.run(EXAMPLE, "mps2-an386", timeout=1e-6, **options)


def test_a_curve_in_soft_floats_is_no_endless_loop():
    text = 'graph curve\ninput %x: float32[8000]\n%y: float32[8000] = GELU(%x) {"approximate": false}\noutput %y\n'
    result = microkiln.run(microkiln.parse_graph(text), "generic-m0plus", np.linspace(-4, 4, 8000, dtype="f4"))
    assert result.match
    assert result.instructions > 25_000_000  # well past what its elements alone would be allowed
