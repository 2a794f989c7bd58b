import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from microkiln.boards import find_board
from microkiln.cli.main import main
from microkiln.simulator.building.cache import BuildCache
from microkiln.simulator.building.native import open_library
from microkiln.simulator.building.toolchain import Toolchain
from tests.support.environment import needs_host_gcc


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MICROKILN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("MICROKILN_CACHE_MB", "1")
    return BuildCache()


@needs_host_gcc
def test_only_the_same_sources_headers_and_flags_hit(cache, tmp_path, monkeypatch):
    compiled, compile_ = [], Toolchain._compile
    monkeypatch.setattr(Toolchain, "_compile", lambda *arguments: compiled.append(1) or compile_(*arguments))

    def build(name, value, *flags):
        (folder := tmp_path / name).mkdir()
        (folder / "a.c").write_text('#include "a.h"\nint answer = VALUE;\n')
        (folder / "a.h").write_text(f"#define VALUE {value}\n")
        return Toolchain("gcc", find_board("host"), flags, cached=True).library(folder, ["a.c"]).read_bytes()

    assert build("first", 1) == build("again", 1) != build("header", 2)
    build("flags", 1, "-O1")
    assert len(compiled) == 3


def test_what_a_kill_cut_short_is_a_miss(cache):
    cache.put("key", b"image" * 100)
    assert cache.get("key") == b"image" * 100
    os.truncate(cache.folder / "key", 300)
    assert cache.get("key") is None


def test_the_longest_unused_go_first(cache):
    for age, key in enumerate("abc"):
        cache.put(key, bytes(300_000))
        os.utime(cache.folder / key, (age, age))
    cache.get("a")
    cache.put("d", bytes(300_000))
    assert sorted(path.name for path, _ in cache.entries()) == ["a", "c", "d"]


def test_parallel_users_see_whole_entries_or_none(cache):
    def use(number):
        cache.put(key := str(number % 5), content := bytes([number % 5]) * 300_000)
        return cache.get(key) in (None, content)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(use, range(60)))
    assert sum(size for _, size in cache.entries()) <= cache.limit


def test_clearing_spares_what_is_not_ours(cache, capsys):
    cache.put("key", b"image")
    (cache.folder.parent / "notes.txt").touch()
    assert main(["cache", "--clear"]) == 0
    assert "Builds: 0," in capsys.readouterr().out
    assert (cache.folder.parent / "notes.txt").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="needs such a folder")
def test_a_library_loads_from_a_folder_whose_name_is_not_utf8(tmp_path):
    (folder := tmp_path / os.fsdecode(b"\xff")).mkdir()
    (folder / "a.c").write_text("int answer(void) { return 42; }\n")
    _, library = open_library(Toolchain("zig", find_board("host")).library(folder, ["a.c"]), "int answer(void);")
    assert library.answer() == 42
