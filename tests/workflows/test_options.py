"""What follows from an option's one declaration."""

import subprocess
import sys
from typing import Annotated, TypedDict

import click
import numpy as np
import pytest
from click.testing import CliRunner

import microkiln
from microkiln.boards.ethos_u.memories import MemoryMode
from microkiln.cli.options import options_of
from microkiln.compiler.frontends.ports import IO_TYPES
from microkiln.compiler.interface.cost import OBJECTIVES
from microkiln.compiler.project.kinds import KINDS
from microkiln.errors import Refusal
from microkiln.workflows.checking.runtimes import RUNTIMES
from microkiln.workflows.options import ALL_OPTIONS, RunOptions
from microkiln.workflows.options.spec import Spec
from microkiln.workflows.options.values import changed, checked, variant_of
from tests.support.environment import EXAMPLE


class Novel(TypedDict, total=False):
    tile_rows: Annotated[int, Spec("Rows at a time.", default=4, valid=lambda rows: rows > 0)]
    weights: Annotated[str | None, Spec("Their type.", choices=("int4", "int8"))]


def test_a_declaration_gives_a_flag_a_default_and_a_check():
    @click.command()
    @options_of(Novel)
    def command(**options):
        click.echo(options)

    assert CliRunner().invoke(command, ["--weights", "int4"]).output == "{'weights': 'int4', 'tile_rows': 4}\n"
    assert "Rows at a time.  [default: 4]" in CliRunner().invoke(command, ["--help"]).output
    assert checked("f", Novel, {"tile_rows": None}) == {"tile_rows": 4, "weights": None}
    for name, value in (("tile_rows", 0), ("weights", "int2")):
        with pytest.raises(Refusal, match=f"{name} cannot be {value!r}"):
            checked("f", Novel, {name: value})


@pytest.mark.parametrize("function", ["run", "compile", "estimate"])
def test_an_unknown_keyword_is_named_before_any_work(function):
    with pytest.raises(TypeError, match=rf"{function}\(\) got an .* 'optimise'. Did you mean optimize\?"):
        getattr(microkiln, function)("absent.tflite", "host", optimise="ram")


def test_a_keyword_of_another_command_is_unknown():
    with pytest.raises(TypeError, match="'seed'"):
        microkiln.compile(EXAMPLE, "host", seed=1)


@pytest.mark.parametrize(
    ("name", "known"),
    [
        ("optimize", OBJECTIVES),
        ("io_type", IO_TYPES),
        ("project", KINDS),
        ("reference", RUNTIMES),
        ("memory_mode", [mode.value for mode in MemoryMode]),
    ],
)
def test_the_choices_are_those_of_the_code_that_is_too_heavy_to_import(name, known):
    assert set(ALL_OPTIONS[name].choices) == set(known)


@pytest.mark.parametrize("ends", [1.0, "01", (0, 1, 2), (0, np.nan), np.zeros((2, 2))])
def test_a_pixel_range_is_two_numbers(ends):
    assert checked("run", RunOptions, {"pixel_range": np.array([-1, 1])})["pixel_range"].tolist() == [-1, 1]
    with pytest.raises(Refusal, match="two numbers"):
        checked("run", RunOptions, {"pixel_range": ends})


def test_zero_is_a_value_but_an_empty_one_or_the_default_is_not():
    options = {"opt_level": 0, "toolchain": "zig", "extension": [], "target": "", "custom_operators": False}
    assert changed(RunOptions, options, lambda spec: spec.chooses_kernel) == {"opt_level": 0}


def test_a_variant_has_no_limits_and_prints_nothing():
    options = {"optimize": "ram", "flash_limit": 1, "require_target": "a", "dump_offloads": "-", "print_ir_after": "a"}
    variant = variant_of(options, {"ram_limit": 64})
    assert {name: value for name, value in variant.items() if value} == {"optimize": "ram", "ram_limit": 64}


def test_the_declarations_import_nothing_else_of_microkiln():
    program = "import sys, microkiln.workflows.options; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    others = {name for name in modules if name.startswith("microkiln") and "workflows.options" not in name}
    assert others == {"microkiln", "microkiln.workflows"}
