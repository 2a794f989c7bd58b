"""Which passes run, and who watches them."""

import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from microkiln.compiler.ir.graph import Graph
from microkiln.compiler.options import Option, convert_all
from microkiln.errors import Refusal

_configs: dict[str, Option[Any]] = {}


@dataclass(frozen=True)
class PassInfo:
    name: str
    opt_level: int = 0
    required: tuple[str, ...] = ()  # the passes that run before it


class PassInstrument:
    """Watches the passes of a context. Each hook goes to all instruments, in their order."""

    def enter_pass_ctx(self) -> None:
        """Called before the context becomes current."""

    def should_run(self, graph: Graph, info: PassInfo) -> bool:
        """One False skips the pass. Not asked for a required pass."""
        return True

    def run_before_pass(self, graph: Graph, info: PassInfo) -> None:
        """Called with the graph that the pass is given."""

    def run_after_pass(self, graph: Graph, info: PassInfo) -> None:
        """Called with the graph that the pass returned."""

    def exit_pass_ctx(self) -> None:
        """Called after the context has ceased to be current."""


def pass_instrument(cls: type) -> type:
    """Makes a class with any of the five hooks an instrument."""
    if not isinstance(cls, type):
        raise TypeError(f"pass_instrument decorates a class, not {cls!r}")
    if issubclass(cls, PassInstrument):
        return cls
    kept = {name: getattr(cls, name) for name in ("__module__", "__qualname__", "__doc__")}
    return type(cls.__name__, (cls, PassInstrument), kept)


class PassContext:
    """A `with` block on a stack per thread. A nested context inherits nothing."""

    def __init__(
        self,
        opt_level: int = 2,
        required_pass: Iterable[str] | None = None,
        disabled_pass: Iterable[str] | None = None,
        instruments: Iterable[PassInstrument] | None = None,
        config: Mapping[str, object] | None = None,
    ) -> None:
        self.opt_level = opt_level
        self.required_pass = pass_names(required_pass)
        self.disabled_pass = pass_names(disabled_pass)
        self.instruments = _checked(instruments or ())
        self.depth = 0  # how many passes are running
        self.config = convert_all("the pass configuration", _configs, dict(config or {}))

    @staticmethod
    def current() -> "PassContext":
        return _thread.stack[-1]

    @staticmethod
    def register_config(name: str, option: Option[Any]) -> None:
        """Makes `name` a key of `config` and of --pass-config."""
        if name in _configs:
            raise Refusal("bad-option", f"there is already a pass configuration key {name!r}")
        _configs[name] = option

    @staticmethod
    def list_configs() -> dict[str, Option[Any]]:
        return dict(_configs)

    def setting(self, name: str) -> Any:
        """The configured value, or the key's default."""
        return self.config.get(name, _configs[name].default)

    def enables(self, info: PassInfo) -> bool:
        if info.name in self.disabled_pass:
            return False
        return info.name in self.required_pass or self.opt_level >= info.opt_level

    def override_instruments(self, instruments: Iterable[PassInstrument]) -> None:
        new = _checked(instruments)
        self._exit_instruments()
        self.instruments = new
        self._enter_instruments()

    def __enter__(self) -> Self:
        self._enter_instruments()
        _thread.stack.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _thread.stack.pop()
        self._exit_instruments()

    def _enter_instruments(self) -> None:
        for count, instrument in enumerate(self.instruments):
            try:
                instrument.enter_pass_ctx()
            except BaseException:
                entered, self.instruments = self.instruments[:count], []
                for earlier in reversed(entered):
                    earlier.exit_pass_ctx()
                raise

    def _exit_instruments(self) -> None:
        try:
            for instrument in self.instruments:
                instrument.exit_pass_ctx()
        except BaseException:
            self.instruments = []
            raise


def pass_names(passes: Iterable[str] | None) -> frozenset[str]:
    """A string is a comma-separated list of whole names."""
    names = passes.split(",") if isinstance(passes, str) else passes or ()
    return frozenset(filter(None, map(str.strip, names)))


def _checked(instruments: Iterable[PassInstrument]) -> list[PassInstrument]:
    listed = list(instruments)
    for instrument in listed:
        if not isinstance(instrument, PassInstrument):
            raise TypeError(f"{instrument!r} is no instrument; give an instance of a class with @pass_instrument")
    return listed


class _Thread(threading.local):
    def __init__(self) -> None:
        self.stack = [PassContext()]


_thread = _Thread()
