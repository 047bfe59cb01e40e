import itertools
import os
import re
from collections import Counter
from urllib.parse import unquote, urlsplit

import pytest

from tests.docs.pages import PAGES, ROOT, inline, tokens


def anchors(page):
    """As GitHub makes them from the headings."""
    seen = Counter()
    for opening, heading in itertools.pairwise(tokens(page)):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            anchor = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
            yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
            seen[anchor] += 1


def links(page):
    """Each link within the repository, as a path from its root and an anchor."""
    for link in inline(page, "link_open", "image"):
        url = urlsplit(link.attrs.get("href") or link.attrs["src"])
        if not url.scheme:
            target = (ROOT / page).parent / unquote(url.path) if url.path else ROOT / page
            yield os.path.relpath(target, ROOT), url.fragment


def resolves(target, anchor):
    return (ROOT / target).exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES)
def test_every_link_and_anchor_resolves(page):
    assert [link for link in links(page) if not resolves(*link)] == []


def test_the_readme_links_to_every_page():
    assert set(PAGES) - {target for target, _ in links("README.md")} == {"README.md"}


def test_every_image_is_shown():
    images = {str(path.relative_to(ROOT)) for path in ROOT.glob("docs/images/*")}
    assert images <= {target for page in PAGES for target, _ in links(page)}


@pytest.mark.parametrize("page", PAGES)
def test_every_path_of_the_repository_that_is_named_exists(page):
    folders = "consumer|producer_sim|tests|deploy|examples|benchmarks"
    text = re.sub(r"kubectl .* deploy/\S+", "", (ROOT / page).read_text())  # A Deployment.
    paths = re.findall(rf"(?<![\w/])(?:{folders})/[\w./-]*[\w/]", text)
    assert [path for path in paths if not (ROOT / path).exists()] == []
