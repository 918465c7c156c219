"""Reads the README and docs/: their fenced blocks, inline code, links and headings.

A comment on the line above a fence, which no reader sees, says what the tests do with it:

    <!-- not run: REASON -->    Only its flags and files are checked.
    <!-- exits with 1 -->       It runs, and has to end with that status.
    <!-- serves -->             It starts a server, which the page's later blocks talk to.
    <!-- output -->             It shows what the block before it prints; `...` is any text.
    <!-- save as PATH -->       It is a file that the reader writes.
"""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

CHECKOUT = Path(__file__).parents[2]
RUNNABLE = ("sh", "python")


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    marker: str
    text: str

    @property
    def is_skipped(self):
        return self.marker.startswith("not run: ")


class Page:
    def __init__(self, path):
        self.path = path
        self._tokens = MarkdownIt("commonmark").enable("table").parse(path.read_text())

    def __repr__(self):
        return os.path.relpath(self.path, CHECKOUT)

    def blocks(self):
        above = ""
        for token in self._tokens:
            if token.type in ("fence", "code_block"):
                comment = re.fullmatch(r"<!-- (.*) -->\s*", above, re.S)
                place = f"{self}:{token.map[0] + 1}"
                yield Block(place, token.info, comment[1] if comment else "", token.content)
            above = token.content if token.type == "html_block" else ""

    def inline_code(self):
        return [each.content for each in self._inline("code_inline")]

    def links(self):
        links = [each.attrs["href"] for each in self._inline("link_open")]
        return links + [each.attrs["src"] for each in self._inline("image")]

    def anchors(self):
        """As GitHub makes them."""
        return [
            re.sub(r"[^\w -]", "", self._tokens[index + 1].content.lower()).replace(" ", "-")
            for index, token in enumerate(self._tokens)
            if token.type == "heading_open"
        ]

    def _inline(self, kind):
        return [
            each for token in self._tokens for each in token.children or () if each.type == kind
        ]


README = Page(CHECKOUT / "README.md")
PAGES = [README, *map(Page, sorted(CHECKOUT.glob("docs/**/*.md")))]
