"""The project's Markdown pages, read into code blocks, command lines, tables and links."""

import re
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from tests.harness import ROOT


class Block(NamedTuple):
    """`file` comes from title="NAME" after the language, and `not_run` from <!-- not run: REASON --> above."""

    language: str
    text: str
    line: int
    file: str | None
    not_run: str | None


class Page:
    def __init__(self, path):
        self.path = path

    def __str__(self):
        return str(self.path.relative_to(ROOT))

    @cached_property
    def tree(self):
        return SyntaxTreeNode(MarkdownIt().enable("table").parse(self.path.read_text()))

    def nodes(self, *types):
        return [node for node in self.tree.walk() if node.type in types]

    def blocks(self, *languages):
        """The fenced blocks in these languages, or in any."""
        found = []
        for above, node in pairwise(self.tree.walk()):
            if node.type == "fence":
                file = re.search(r'title="(.+)"', node.info)
                reason = above.type == "html_block" and re.search(r"<!-- not run: (.+?) -->", above.content, re.DOTALL)
                language = node.info.partition(" ")[0]
                found.append(Block(language, node.content, node.map[0] + 1, file and file[1], reason and reason[1]))
        return [block for block in found if not languages or block.language in languages]

    def tables(self):
        """Each table's rows, as cells by column name, with the heading above it."""
        heading = ""
        for node in self.nodes("heading", "table"):
            if node.type == "heading":
                heading = text_of(node)
            else:
                head, *rows = (row.children for row in node.walk() if row.type == "tr")
                yield heading, [dict(zip(map(text_of, head), row, strict=True)) for row in rows]

    def links(self):
        return [node.attrs.get("href") or node.attrs["src"] for node in self.nodes("link", "image")]

    def anchors(self):
        """Those that GitHub makes from headings, and those written as HTML."""
        slugs = [re.sub(r"[^\w\- ]", "", text_of(node).lower()).replace(" ", "-") for node in self.nodes("heading")]
        html = "".join(node.content for node in self.nodes("html_block", "html_inline"))
        repeats = [f"{slug}-{number}" for slug in slugs for number in range(1, slugs.count(slug))]
        return {*slugs, *repeats, *re.findall(r'\b(?:id|name)="(.+?)"', html)}


def text_of(node):
    return "".join(part.content for part in node.walk() if part.type in ("text", "code_inline"))


def code_in(node):
    return [part.content for part in node.walk() if part.type == "code_inline"]


PAGES = [Page(path) for pattern in ("*.md", "docs/**/*.md", "examples/**/*.md") for path in sorted(ROOT.glob(pattern))]
