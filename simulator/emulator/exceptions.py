"""Exception entry and return, which unicorn leaves to its user."""

import struct

import unicorn
from unicorn import arm_const as arm

from microkiln.boards.device import Bus
from microkiln.errors import CheckFailed
from microkiln.simulator.devices.nvic import LOWEST_PRIORITY, Nvic

ENTRY_CYCLES = RETURN_CYCLES = 12
FIRST_RETURN_ADDRESS = 0xFFFF_FF00

_BASIC = (*range(arm.UC_ARM_REG_R0, arm.UC_ARM_REG_R0 + 4), arm.UC_ARM_REG_R12, arm.UC_ARM_REG_LR)
_FLOATING = (*range(arm.UC_ARM_REG_S0, arm.UC_ARM_REG_S0 + 16), arm.UC_ARM_REG_FPSCR)
_BASIC_BYTES, _EXTENDED_BYTES = 32, 104
_EXCEPTION_BITS, _PADDED, _IT_BITS = 0x1FF, 1 << 9, 0x0600_FC00  # masks for xPSR
_UNPRIVILEGED_OR_PROCESS_STACK, _USES_FPU = 3, 4  # masks for CONTROL
_TO_HANDLER, _TO_THREAD, _BASIC_FRAME = 0xFFFF_FFE1, 8, 0x10  # parts of EXC_RETURN


class Exceptions:
    """Handles privileged code on the main stack. Floating-point registers are stacked at once, never lazily."""

    def __init__(self, engine: unicorn.Uc, bus: Bus, nvic: Nvic) -> None:
        self._get, self._set, self._bus, self._nvic = engine.reg_read, engine.reg_write, bus, nvic

    def due(self, *, despite_primask: bool = False) -> int | None:
        """The exception that the core would take now."""
        if self._nvic.due() is None:
            return None
        if self._get(arm.UC_ARM_REG_FAULTMASK) or (self._get(arm.UC_ARM_REG_PRIMASK) and not despite_primask):
            return None
        return self._nvic.due(self._get(arm.UC_ARM_REG_BASEPRI) or LOWEST_PRIORITY)

    @property
    def in_it_block(self) -> bool:
        return bool(self._get(arm.UC_ARM_REG_XPSR) & _IT_BITS)

    def enter(self, number: int, resume_at: int) -> int:
        """Returns the handler's address."""
        control, status, stack = map(self._get, (arm.UC_ARM_REG_CONTROL, arm.UC_ARM_REG_XPSR, arm.UC_ARM_REG_SP))
        if control & _UNPRIVILEGED_OR_PROCESS_STACK:
            raise CheckFailed(
                "fault", "an interrupt of code that is unprivileged or on the process stack, which is not modelled"
            )
        (handler,) = struct.unpack("<I", self._bus.read(self._nvic.vectors + 4 * number, 4))
        if not handler & 1:
            raise CheckFailed("fault", f"exception {number}, whose vector {handler:#010x} is no handler's address")
        floating = _FLOATING if control & _USES_FPU else ()
        frame = (stack & ~7) - (_EXTENDED_BYTES if floating else _BASIC_BYTES)
        words = [*map(self._get, _BASIC), resume_at, status | (_PADDED if stack & 4 else 0), *map(self._get, floating)]
        self._bus.write(frame, struct.pack(f"<{len(words)}I", *words))
        self._set(arm.UC_ARM_REG_SP, frame)
        self._set(arm.UC_ARM_REG_LR, _TO_HANDLER | _TO_THREAD * (not self._nvic.active) | _BASIC_FRAME * (not floating))
        self._set_status(status & ~(_EXCEPTION_BITS | _IT_BITS) | number)
        self._nvic.pending.remove(number)
        self._nvic.active.append(number)
        return int(handler)

    def leave(self, return_address: int) -> int:
        """Returns the address at which to go on."""
        floating = () if return_address & _BASIC_FRAME else _FLOATING
        frame, count = self._get(arm.UC_ARM_REG_SP), len(_BASIC) + 2 + len(floating)
        words = list(struct.unpack(f"<{count}I", self._bus.read(frame, 4 * count)))
        resume_at, status = words.pop(len(_BASIC)), words.pop(len(_BASIC))
        for register, value in zip((*_BASIC, *floating), words, strict=True):
            self._set(register, value)
        size = (_EXTENDED_BYTES if floating else _BASIC_BYTES) + (4 if status & _PADDED else 0)
        self._set(arm.UC_ARM_REG_SP, frame + size)
        self._set_status(status & ~_PADDED)
        self._nvic.active.pop()
        self._nvic.event = True
        return int(resume_at)

    def _set_status(self, status: int) -> None:
        self._set(arm.UC_ARM_REG_XPSR, status)
        self._set(arm.UC_ARM_REG_APSR_NZCV, status)  # only this makes unicorn notice a change of mode
