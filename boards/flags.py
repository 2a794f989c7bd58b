"""How each toolchain is told to build for a board. Generated Makefiles and `microkiln build` both use these."""

from microkiln.boards.board import Board
from microkiln.errors import Refusal

TOOLCHAINS = ("zig", "gcc")
DEFAULT_FLAGS = ("-O2", "-std=c99", "-Wall", "-Wextra", "-fomit-frame-pointer")
_GCC = {  # the program, and Debian's packages for it
    "host": ("gcc", "gcc"),
    "arm": ("arm-none-eabi-gcc", "gcc-arm-none-eabi libnewlib-arm-none-eabi"),
    "riscv": ("riscv64-unknown-elf-gcc", "gcc-riscv64-unknown-elf"),
}
_RISCV_FLAGS = {
    "zig": ("-target", "riscv32-freestanding-none", "-mcpu=generic_rv32+m+c"),
    "gcc": ("-march=rv32imc", "-mabi=ilp32"),
}


def gcc_program(board: Board) -> str:
    return _GCC[board.core.architecture][0]


def gcc_packages(board: Board) -> str:
    return _GCC[board.core.architecture][1]


def target_flags(board: Board, toolchain: str) -> tuple[str, ...]:
    """The flags that select the core, which both compiling and linking need."""
    if toolchain not in TOOLCHAINS:
        raise Refusal("usage", f"there is no toolchain {toolchain!r}; choose {' or '.join(TOOLCHAINS)}")
    unchecked = ("-fno-sanitize=undefined",) if toolchain == "zig" else ()  # zig checks by default at -O0
    if board.is_host:
        return unchecked
    core = _RISCV_FLAGS[toolchain] if board.core.architecture == "riscv" else _arm_flags(board, toolchain)
    return (*core, *unchecked, "-ffreestanding", "-ffunction-sections", "-fdata-sections")


def _arm_flags(board: Board, toolchain: str) -> tuple[str, ...]:
    core, hard = board.core, board.float_abi == "hard"
    if toolchain == "zig":
        cpu = "+".join([core.name.replace("-", "_"), *sorted(core.features), *([str(core.zig_fpu)] if hard else [])])
        return ("-target", f"thumb-freestanding-eabi{'hf' if hard else ''}", f"-mcpu={cpu}")
    abi = "softfp" if "mve" in core.features and not hard else board.float_abi  # gcc's soft turns Helium off
    fpu = [f"-mfpu={core.gcc_fpu}"] if hard else []
    return ("-mthumb", f"-mcpu={core.gcc_cpu or core.name}", f"-mfloat-abi={abi}", *fpu)


def link_flags(board: Board, toolchain: str) -> tuple[str, ...]:
    if board.is_host:
        return ()
    if toolchain == "zig":
        # Without these, zig strips the symbols at -Os, and at -O0 links run-time helpers that need a large stack.
        return ("-Wl,--gc-sections", "-O2", "-g", "-Wl,--entry=reset_handler")
    # Debian's gcc for RISC-V comes with no C library.
    return (
        "-Wl,--gc-sections",
        *(("-nostdlib", "-lgcc") if board.core.architecture == "riscv" else ("-nostartfiles",)),
    )
