"""The README and docs/, parsed. docs/testing.md says how a page marks its blocks."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    is_run: bool

    @property
    def file(self):
        """The path in the comment on its first line, if that is all the comment says."""
        named = re.match(r"(?:#|//) ([\w./-]+\.\w+)(?: \(excerpt\))?\n", self.text)
        return named and named[1]

    @property
    def is_excerpt(self):
        return self.text.partition("\n")[0].endswith(" (excerpt)")

    @property
    def body(self):
        return self.text.partition("\n")[2] if self.file else self.text

    @property
    def commands(self):
        """Each shell command, with the output that the block shows for it, or None."""
        text = self.text.replace("\\\n", "")
        if self.language == "console":
            return [(command, shown or None) for command, shown in re.findall(r"\$ (.*)\n((?:(?!\$ ).*\n)*)", text)]
        return [(line, None) for line in text.splitlines() if line] if self.language == "sh" else []


@dataclass(frozen=True)
class Page:
    path: Path

    @cached_property
    def text(self):
        return self.path.read_text("utf-8")

    @cached_property
    def tokens(self):
        return MarkdownIt().enable("table").parse(self.text)

    @property
    def blocks(self):
        return [
            Block(token.info, token.content, not before.content.startswith("<!-- not run: "))
            for before, token in pairwise(self.tokens)
            if token.type in ("fence", "code_block")
        ]

    @property
    def spans(self):
        """The inline code."""
        return [child.content for child in self._inline() if child.type == "code_inline"]

    @property
    def links(self):
        return [target for child in self._inline() if (target := child.attrGet("href") or child.attrGet("src"))]

    @property
    def anchors(self):
        titles = (token.content for before, token in pairwise(self.tokens) if before.type == "heading_open")
        return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}

    def _inline(self):
        return (child for token in self.tokens for child in token.children or ())


PAGES = [Page(path) for path in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))]


def block_with(words):
    """The text of the manual's only block that has these words."""
    (text,) = (block.text for page in PAGES for block in page.blocks if words in block.text)
    return text
