"""The manual's pages, as a Markdown parser reads them."""

import functools
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = sorted(
    str(path.relative_to(ROOT)) for path in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"))
)


@functools.cache
def tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text())


def blocks(page, *languages):
    """The fenced blocks in these languages, in order. A command's output has the language ''."""
    return [each for each in tokens(page) if each.type == "fence" and each.info in languages]


def inline(page, *kinds):
    children = (child for token in tokens(page) for child in token.children or [])
    return [child for child in children if child.type in kinds]
