"""Text as editors, spreadsheets and Windows save it."""

import pytest

from microkiln.boards import find_board
from microkiln.text_files import open_text, read_text

WORDS = ["é", "ß", "café", "Größe", "été", "µm", "5°C", "€", "œuf", "NÃO", "“x”", "señal"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize(
    "form", ["{}", "{}\nb\n", "{};b\n0,5;1\n", 'name = "{}"\n', "1,2,3\n" * 50_000 + "{}\n"], ids=len
)
def test_accents_are_read_however_short_the_file_or_late_they_come(tmp_path, encoding, form):
    for text in map(form.format, WORDS[: 2 if len(form) > 100 else None]):
        (path := tmp_path / "a.txt").write_text(text, encoding, newline="\r\n")
        with open_text(path) as file:
            assert read_text(path) == file.read() == text


def test_a_board_from_an_old_notepad(tmp_path):
    (path := tmp_path / "own.toml").write_text('extends = "microbit"\ndescription = "Carte à 64 µA"\n', "cp1252")
    assert find_board(path).description == "Carte à 64 µA"


def test_what_is_not_text_is_refused(tmp_path):
    (path := tmp_path / "a.txt").write_bytes(bytes(range(256)))
    with pytest.raises(ValueError, match="not text"):
        read_text(path)
