"""Models that cannot take any noise still get a self-test."""

import pytest

import microkiln
from tests.support.projects import console_of

BOARD, TYPE = "generic-m0plus", "int8[64] q(0.5, 0)"


@pytest.mark.parametrize(
    ("steps", "console"),
    [
        (f"%y: {TYPE} = SQRT(%x)", "PASS\n"),
        (
            f"%zero: {TYPE} = SUB(%x, %x)\n%y: {TYPE} = DIV(%x, %zero)",
            "PASS: it ran, but its outputs were not compared\n",
        ),
    ],
    ids=["root", "division by zero"],
)
def test_a_model_with_a_narrow_domain(tmp_path, steps, console):
    project = microkiln.compile(microkiln.parse_graph(f"input %x: {TYPE}\n{steps}\noutput %y"), BOARD)
    assert console_of(microkiln.build(project.write(tmp_path)), BOARD) == console
