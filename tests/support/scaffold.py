"""The extension that `new-extension` writes, with edits."""

from itertools import count

import microkiln
from microkiln.workflows.scaffold import new_extension

SERIAL = count()
INTERRUPT_DRIVEN = [
    ("device.py", "    address = 0x", "    interrupt_number, clock_hz = 40, 100e6\n    address = 0x"),
    ("device.py", "def finish(self) -> None:", "def finish(self) -> None:\n        self.interrupt = True"),
    ("device.py", "return int(self.busy", "self.interrupt &= register != Register.BUSY\n        return int(self.busy"),
    ("backend.py", "def devices(", "def interrupts(self, board): return {40: 'unit_irq'}\n    def devices("),
    ("templates/driver.c", "/* The", "static volatile int done;\nvoid unit_irq(void) { done = !UNIT[BUSY]; }\n/*"),
    ("templates/driver.c", "] = command;", '] = (done = 0, command); while (!done) __asm__ volatile("wfe");'),
]


def scaffold(folder, *edits):
    """Under a new name, since backends stay registered."""
    name = f"unit{next(SERIAL)}"
    new_extension(name, folder)
    for file, old, new in edits:
        path = folder / "microkiln_extension" / file
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
    microkiln.load_extensions([folder])
    return name
