"""A reader of a generated kernel can look up how its constants are packed."""

import re

from tests.support.environment import ROOT

TEMPLATES = [path.read_text("utf-8") for path in (ROOT / "templates" / "kernels").rglob("*.j2")]
SOURCES = [path.read_text("utf-8") for path in (ROOT / "compiler" / "backends").rglob("*.py")]


def layouts(texts):
    return [name for text in texts for name in re.findall(r'layout "([\w-]+)"', text)]


def test_each_layout_that_a_kernel_names_is_stated_once():
    packed_at_run_time = ["dsp-columns"]  # its template both states and packs it
    assert sorted(set(layouts(TEMPLATES))) == sorted(layouts(SOURCES) + packed_at_run_time)


def test_assembly_that_takes_a_stream_names_its_layout():
    readers = [text for text in TEMPLATES if re.search(r"^/\* .*\(.*\bstream\b", text, re.MULTILINE)]
    assert len(readers) >= 15
    assert [text for text in readers if not layouts([text])] == []
