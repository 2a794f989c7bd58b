"""How far an instruction reaches, and how much code and scratch a kernel may take."""

MAX_OFFSET = 4095  # of a load or a store
# What a strip of scratch may take, if a block of pixels needs less.
STRIP_BYTES = {"ram": 128, "balanced": 512, "flash": 512, "speed": 4096}


def code_budget(steps: int, optimize: str) -> int:
    """How many steps to unroll, where `steps` would fill a typical flash cache of 1 KiB."""
    return max(2, steps // 3) if optimize == "flash" else steps
