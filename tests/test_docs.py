"""What the manual shows is what the product does. docs/testing.md has the rules for a page."""

import builtins
import importlib.util
import inspect
import re
import shlex
import symtable
import tomllib
from contextlib import suppress
from functools import cache

import click
import pytest

import microkiln
from microkiln.boards import all_boards, find_board
from microkiln.cli.commands import commands
from microkiln.cli.main import main
from tests.support.environment import ROOT
from tests.support.manual import PAGES, Page, block_with
from tests.support.manual_runner import SOURCE, follow

README = PAGES[0]
OPTIONS = {
    flag: option
    for command in commands.commands.values()
    for option in command.get_params(click.Context(command))
    for flag in option.opts
    if flag.startswith("-")
}
NOT_PYTHON = {"microkiln.json", "microkiln.toml", "microkiln.lock", "microkiln.extensions"}
PLACEHOLDER = re.compile(r"[A-Z]+(\.\w+)?…?")


def has_steps(page):
    return any(block.is_run and (block.commands or block.language == "python") for block in page.blocks)


def each_page(pages=PAGES):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.path.relative_to(ROOT).as_posix())


@cache
def source_text():
    files = (path for name in {*SOURCE, "benchmarks"} - {"docs", "src"} for path in (ROOT / name).rglob("*"))
    code = [path for path in files if path.suffix in (".py", ".j2")]
    return "".join(path.read_text("utf-8") for path in [*code, ROOT / ".ci" / "run"])


def check_value(flag, given):
    for value in (value for value in given.split("|") if not PLACEHOLDER.fullmatch(value)):
        OPTIONS[flag].type.convert(value, None, None)
        if flag == "--board":
            find_board(value)


def check_command(words):
    """Parses one that is not run. It may leave out what is required, and have placeholders in capitals."""
    match [words[0].removeprefix(".venv/bin/"), *words[1:]]:
        case ["microkiln", flag] if flag.startswith("-"):
            assert any(flag in option.opts for option in commands.get_params(click.Context(commands)))
        case ["microkiln", name, *arguments]:
            command = commands.commands[name]
            with suppress(click.MissingParameter):  # the base class's parser loads no extension
                click.Command.parse_args(command, click.Context(command), list(arguments))
            if "--board" in arguments:
                check_value("--board", arguments[arguments.index("--board") + 1])
        case [flag, *arguments] if re.fullmatch(r"--[a-z-]+|-\w", flag) and not flag.startswith("--target-"):
            assert flag in OPTIONS
            if arguments:
                check_value(flag, arguments[0])
        case ["python", "-m", module, *arguments]:
            text = (ROOT / f"{module.replace('.', '/')}.py").read_text("utf-8")
            assert all(f'"{flag}"' in text for flag in arguments if flag.startswith("--"))
        case ["pip", "install", *_, wanted] if extra := re.fullmatch(r"\.\[(\w+)\]", wanted):
            project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
            assert extra[1] in project["optional-dependencies"]


def undefined_names(script):
    def used(table):
        own = {symbol.get_name() for symbol in table.get_symbols() if symbol.is_global() and symbol.is_referenced()}
        return own.union(*map(used, table.get_children()))

    table = symtable.symtable(script, "the block", "exec")
    bound = {symbol.get_name() for symbol in table.get_symbols() if symbol.is_assigned() or symbol.is_imported()}
    return used(table) - bound - vars(builtins).keys()


@each_page(list(filter(has_steps, PAGES)))
def test_a_page_can_be_followed(page, tmp_path):
    follow(page, tmp_path)


@each_page()
def test_no_block_escapes_a_check(page):
    run = " ".join(command for block in page.blocks if block.is_run for command, _ in block.commands)
    for block in page.blocks:
        assert block.language in ("sh", "console", "python", "toml", "diff", "c", "text"), block.text
        if block.language == "toml" and not block.is_excerpt:
            assert block.file and (ROOT / block.file).stem in run, f"no command uses:\n{block.text}"
        elif block.language == "python" and not block.is_run:
            assert not undefined_names(block.text)
        elif block.language == "diff" or block.is_excerpt:
            assert block.is_run and has_steps(page)


@each_page()
def test_commands_that_are_not_run_parse(page):
    lines = [line for block in page.blocks if not block.is_run for line, _ in block.commands]
    inline = [span for span in page.spans if re.match(r"-|(microkiln|python|pip) ", span)]
    for command in (part for line in (*lines, *inline) for part in line.split(" && ")):
        print(command)  # for pytest to show which one failed
        check_command(shlex.split(command))


@each_page()
def test_links_lead_somewhere(page):
    for link in page.links:
        name, _, anchor = link.partition("#")
        target = page.path.parent / name if name else page.path
        assert target.exists(), link
        assert not anchor or anchor in Page(target).anchors, link


@each_page()
def test_paths_and_names_exist(page):
    written = {block.file for block in page.blocks}
    folders = "|".join((*SOURCE, "benchmarks", "examples", r"\.ci"))
    prose = re.sub(r"^```.*?^```", "", page.text, flags=re.S | re.M)
    for path in set(re.findall(rf"(?<![\w/.-])(?:{folders})/[\w./-]*[\w/]", prose)) - written:
        assert (ROOT / path).exists(), path
    assert {name for name in re.findall(r"MICROKILN_\w+", prose) if name not in source_text()} == set()
    for span in set(page.spans) - NOT_PYTHON:
        if not (call := re.fullmatch(r"microkiln\.(\w+)(?:\((.*)\))?", span)):
            continue
        assert hasattr(microkiln, call[1]) or importlib.util.find_spec(span), span
        for keyword in re.findall(r"(\w+)=", call[2] or ""):
            assert keyword in inspect.signature(getattr(microkiln, call[1])).parameters, span


def test_the_source_names_only_pages_that_exist():
    named = set(re.findall(r"docs/[\w/-]+\.md", source_text()))
    assert {name for name in named if not (ROOT / name).exists()} == set()


def test_the_readme_links_to_every_page():
    assert {page.path.relative_to(ROOT).as_posix() for page in PAGES[1:]} - set(README.links) == set()


def test_every_option_and_board_is_mentioned():
    words = {word for page in PAGES for span in page.spans for word in span.split()}
    assert OPTIONS.keys() - words == set()
    assert {board.name for board in all_boards()} - set(Page(ROOT / "docs" / "boards.md").spans) == set()


def test_every_json_key_is_described():
    surface = (ROOT / "tests" / "fixtures" / "surface.txt").read_text("utf-8")
    keys = set(re.findall(r"^json .*\.(\w+)$", surface, re.M)) - {"schema"}
    assert keys and keys - set(Page(ROOT / "docs" / "automation.md").spans) == set()


def test_the_readme_shows_what_its_first_command_prints(capsys, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert main(README.blocks[0].text.split("/microkiln ")[1].split()) == 0
    assert capsys.readouterr().out == block_with("Op  Layer")


def test_the_example_extensions_test_finds_a_missing_check(tmp_path):
    text = (ROOT / "docs" / "extensions.md").read_text("utf-8").replace(" or any(node.op.padding)", "")
    (tmp_path / "extensions.md").write_text(text, "utf-8")
    with pytest.raises(AssertionError, match=r'(?s)peak.whole_image gets \d+ of \d+ values wrong.*"padding"'):
        follow(Page(tmp_path / "extensions.md"), tmp_path)


def test_the_graph_example_is_printed_as_shown():
    text = block_with("graph tiny")
    assert str(microkiln.parse_graph(text)) == text
