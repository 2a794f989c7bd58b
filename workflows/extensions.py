"""Finds extensions and registers their backends. Nothing is loaded that the user has not named or installed."""

import hashlib
import inspect
import os
import pkgutil
import sys
import threading
import traceback
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import import_module, invalidate_caches, metadata, util
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from microkiln.compiler.backends.base import Backend
from microkiln.compiler.backends.registry import all_backends, register_backend
from microkiln.compiler.options import Option
from microkiln.errors import Refusal
from microkiln.workflows.options import Folders

PACKAGE = "microkiln_extension"

_loaded: set[object] = set()  # folders, entry points and classes
_lock = threading.RLock()


class Extension(ABC):
    @abstractmethod
    def backends(self) -> Iterable[Backend]: ...


def load_extensions(paths: Folders = ()) -> None:
    """Loads these folders, those in MICROKILN_EXTENSIONS and the installed extensions, each only once."""
    named = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    with _lock:
        for entry in _entry_points():
            if entry not in _loaded:
                with _blamed(f"the installed extension {entry.name!r}"):
                    _register(entry.load())
                _loaded.add(entry)
        for path in (*filter(None, os.environ.get("MICROKILN_EXTENSIONS", "").split(os.pathsep)), *named):
            if (folder := Path(path).resolve()) not in _loaded:
                if not (folder / PACKAGE).is_dir():
                    raise Refusal("bad-extension", f"{os.fspath(path)} has no package {PACKAGE}")
                with _blamed(f"the extension in {os.fspath(path)}", folder), _imported(folder) as package:
                    _register(package)
                _loaded.add(folder)


def backend_options() -> dict[str, dict[str, Option[Any]]]:
    return {backend.name: backend.declared_options() for backend in all_backends()}


def option_owner(flag: str) -> tuple[str, str]:
    """Splits BACKEND-OPTION. Either may have hyphens of its own."""
    options = backend_options()
    splits = [(name, flag[len(name) + 1 :]) for name in options if flag.startswith(f"{name}-")]
    if not splits:
        raise Refusal("unknown-target", f"--target-{flag} names no backend; there are {', '.join(options)}")
    return max(splits, key=lambda split: (split[1] in options[split[0]], len(split[0])))


@cache
def _entry_points() -> Sequence[metadata.EntryPoint]:
    return tuple(metadata.entry_points(group="microkiln.extensions"))


def _register(found: object) -> None:
    """`found` is an Extension class, or a module or package to scan for them."""
    for kind in dict.fromkeys(_scan(found, found.__name__) if isinstance(found, ModuleType) else [found]):
        if not (isinstance(kind, type) and issubclass(kind, Extension)):
            raise TypeError(f"{kind!r} is neither a module nor a subclass of Extension")
        if inspect.isabstract(kind):
            if not kind.__subclasses__():
                warnings.warn(f"{kind.__name__} in {inspect.getfile(kind)} has no backends() method", stacklevel=1)
        elif kind not in _loaded:
            for backend in kind().backends():
                register_backend(backend)
            _loaded.add(kind)


def _scan(module: ModuleType, root: str) -> Iterator[object]:
    for value in list(vars(module).values()):
        is_own = isinstance(value, type) and f"{value.__module__}.".startswith(f"{root}.")
        if is_own and issubclass(value, Extension):
            yield value
    for _, name, _ in pkgutil.iter_modules(getattr(module, "__path__", [])):
        if name.startswith("__") or not name.startswith("_"):
            yield from _scan(import_module(f"{module.__name__}.{name}"), root)


@contextmanager
def _blamed(extension: str, folder: Path | None = None) -> Iterator[None]:
    """Reports any error with the extension's file and line that raised it."""
    try:
        yield
    except (Exception, SystemExit) as error:
        places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
        places += [(error.filename or "", error.lineno)] if isinstance(error, SyntaxError) else []
        own = [place for place in places if (Path(place[0]).is_relative_to(folder) if folder else place[0][:1] != "<")]
        if isinstance(error, Refusal) and not (folder and own):
            raise error.within(f"cannot load {extension}") from error
        where = "".join(f"{file}, line {line}: " for file, line in own[-1:])
        raise Refusal("bad-extension", f"cannot load {extension}: {where}{type(error).__name__}: {error}") from error


@contextmanager
def _imported(folder: Path) -> Iterator[ModuleType]:
    """Every folder's package has the same name, so each is imported under one of its own."""
    name = f"{PACKAGE}_{hashlib.sha256(os.fsencode(folder)).hexdigest()[:8]}"
    start, alias = folder / PACKAGE / "__init__.py", _Alias(name)
    spec = util.spec_from_file_location(name, start) if start.is_file() else ModuleSpec(name, None, is_package=True)
    assert spec is not None
    spec.submodule_search_locations = [str(start.parent)]
    path, displaced = list(sys.path), _take_modules(PACKAGE)
    earlier = set(sys.modules)
    sys.path.append(str(folder))
    sys.meta_path.insert(0, alias)
    invalidate_caches()
    try:
        package = sys.modules[name] = util.module_from_spec(spec)
        if spec.loader:
            spec.loader.exec_module(package)
        yield package
    except BaseException:
        _take_modules(name)
        raise
    finally:
        sys.path[:] = path
        sys.meta_path.remove(alias)
        _take_modules(PACKAGE)
        sys.modules.update(displaced)
        for beside in folder.iterdir():  # another folder may have modules of the same names
            if (
                Path(getattr(sys.modules.get(beside.stem), "__file__", None) or "").is_relative_to(beside)
                and beside.stem not in earlier
            ):
                _take_modules(beside.stem)


def _take_modules(package: str) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == package}


class _Alias(MetaPathFinder, Loader):
    """Lets a package import itself by its usual name while it loads."""

    def __init__(self, real_name: str) -> None:
        self.real_name = real_name

    def find_spec(self, fullname: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(fullname, self) if fullname.partition(".")[0] == PACKAGE else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(self.real_name + module.__name__.removeprefix(PACKAGE))
