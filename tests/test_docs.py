"""The links of the manual."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [
    *["README.md", "CHANGELOG.md", "results/README.md"],
    *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md")),
]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("name", PAGES)
def test_every_relative_link_and_anchor_resolves(name):
    page = ROOT / name
    links = re.findall(r"\]\((?!https?://)([^)]*)\)", prose(page))
    assert [link for link in links if not resolves(page, link)] == []
