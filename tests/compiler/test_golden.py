"""The code of one small model, without its comments, so that a change to what is generated shows in the diff.

MICROKILN_UPDATE_GOLDEN=1 writes the files anew.
"""

import os

import pytest

import microkiln
from benchmarks.replay import differences
from tests.support.environment import ROOT
from tests.support.generated import without_comments

GOLDEN = ROOT / "tests" / "golden"
MODEL = """
    graph tiny
    input %x: int8[1,4,4,1] q(0.5, -3)
    const %w: int8[2,2,2,1] q(0.25, 0) = [1, -2, 3, -4, 5, 6, -7, 8]
    const %b: int32[2] = [10, -20]
    %y: int8[1,3,3,2] q(0.7, 5) = CONV_2D(%x, %w, %b) {"activation": "relu"} @0:CONV_2D
    output %y
"""


@pytest.mark.parametrize("board", ["host", "mps2-an386", "corstone-300"])
def test_the_generated_code_is_as_recorded(board):
    files = microkiln.compile(microkiln.parse_graph(MODEL), board, project="sources").files
    names = [name for name in sorted(files) if name.startswith("tiny") and not name.endswith(".h")]
    text = "".join(
        f"{line}\n" for name in names for line in (f"== {name}", *without_comments(name, files[name].encode()))
    )
    if os.environ.get("MICROKILN_UPDATE_GOLDEN"):
        (GOLDEN / f"{board}.txt").write_text(text)
    assert text == (GOLDEN / f"{board}.txt").read_text()


@pytest.mark.parametrize(
    ("other", "differs"),
    [('puts("/* a */"); /* new\n words */', False), ('puts("/* b */");', True), ("", True)],
)
def test_the_replay_check_sees_all_but_comments(tmp_path, other, differs):
    for folder, text in (("old", 'puts("/* a */"); // old'), ("new", other)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.c").write_text(text)
    assert any(differences(tmp_path / "old", tmp_path / "new")) == differs
