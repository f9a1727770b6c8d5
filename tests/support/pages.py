"""The README and the pages in docs/, read as Markdown."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@dataclass
class Block:
    """A fenced code block. `mark` is the text of an HTML comment just before it, or is empty."""

    language: str
    code: str
    line: int
    mark: str


def code_blocks(page):
    mark = ""
    for token in _parse(page):
        if token.type == "fence":
            yield Block(token.info.strip(), token.content, token.map[0] + 1, mark)
        comment = token.type == "html_block" and re.fullmatch(r"\s*<!--(.*)-->\s*", token.content, re.DOTALL)
        mark = comment[1].strip() if comment else ""


def links(page):
    """The targets of a page's links and images."""
    parts = [part for token in _parse(page) for part in token.children or ()]
    return [part.attrs.get("href", part.attrs.get("src")) for part in parts if part.type in ("link_open", "image")]


def anchors(page):
    """The anchors that GitHub gives to a page's headings."""
    tokens, found = _parse(page), []
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            title = "".join(part.content for part in tokens[index + 1].children)
            found.append(re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-"))
    return {f"{name}-{repeat}" if (repeat := found[:index].count(name)) else name for index, name in enumerate(found)}


def _parse(page):
    return _parse_text(page.read_text(encoding="utf-8"))


@functools.cache
def _parse_text(text):
    return MarkdownIt("commonmark").enable("table").parse(text)
