"""Memories with wait states. The block hook charges for their code, and their other pages become devices.

That is the one safe way to see each load: a memory hook that fires inside an IT block corrupts execution.
"""

import ctypes
from collections.abc import Iterator, Sequence
from typing import Any

import unicorn
from unicorn.unicorn_py3.unicorn import uclib

from microkiln.boards import Memory
from microkiln.errors import InternalError
from microkiln.simulator.emulator.memory_map import Mapped

_WAYS = 4
_PAGE_BYTES = {"arm": 0x400, "riscv": 0x1000}


class WaitStates:
    """Adds the wait states to the cycles in `state`, the native counter's."""

    def __init__(self, engine: unicorn.Uc, ffi: Any, library: Any, state: Any, architecture: str) -> None:
        self._engine, self._ffi, self._library, self._state = engine, ffi, library, state
        self._page_bytes = _PAGE_BYTES[architecture]
        self._kept: list[Any] = []  # C points to them, so they must stay alive

    def charge(self, slow: Sequence[Mapped], code: Sequence[range]) -> None:
        self._state.slow, self._state.slow_count = self._new("slow_memory[]", len(slow)), len(slow)
        for index, mapped in enumerate(slow):
            memory, described = mapped.memory, self._state.slow + index
            described.address, described.size = mapped.span.start, memory.size
            described.line_bytes, described.wait_states = memory.line_bytes, memory.wait_states
            described.storage = self._ffi.cast("uint8_t *", mapped.pointer)
            described.cycles = self._ffi.addressof(self._state, "cycles")
            self._make_cache(described.code, memory)
            self._make_cache(described.data, memory)
            for pages in self._pages_without(code, mapped.span):
                window = self._new("slow_window *", (described, pages.start - mapped.span.start))
                self._make_device(pages, window, mapped)

    def _new(self, kind: str, value: object) -> Any:
        self._kept.append(self._ffi.new(kind, value))
        return self._kept[-1]

    def _make_cache(self, cache: Any, memory: Memory) -> None:
        """A memory with no cache still keeps the last line that it fetched."""
        lines = max(1, memory.cache_bytes // memory.line_bytes)
        cache.ways = min(lines, _WAYS)
        cache.sets, cache.lines = lines // cache.ways, self._new("uint32_t[]", lines)

    def _pages_without(self, code: Sequence[range], span: range) -> Iterator[range]:
        start, page = span.start, self._page_bytes
        for taken in sorted((each for each in code if each and each.start in span), key=lambda each: each.start):
            if (stop := taken.start // page * page) > start:
                yield range(start, stop)
            start = max(start, -(-taken.stop // page) * page)
        if start < span.stop:
            yield range(start, span.stop)

    def _make_device(self, pages: range, window: Any, mapped: Mapped) -> None:
        write = self._library.write_slowly if mapped.is_writable else self._ffi.NULL
        pointers = (self._library.read_slowly, window, write, window)
        self._engine.mem_unmap(pages.start, len(pages))
        arguments = (ctypes.c_void_p(int(self._ffi.cast("uintptr_t", pointer))) for pointer in pointers)
        if uclib.uc_mmio_map(self._engine._uch, ctypes.c_uint64(pages.start), ctypes.c_uint64(len(pages)), *arguments):
            raise InternalError("emulator", f"unicorn refused the wait states of {mapped.memory.name}")
