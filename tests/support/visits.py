"""Shorthands for the tests in a browser."""

PAGES = [
    "",
    "upgrade",
    "changes&show=all",
    "operators",
    "heat",
    "modes",
    "compare",
    "gaps",
    "revisions",
]


def visit(page, site, choices=""):
    page.goto("about:blank")
    page.goto(f"{(site / 'index.html').as_uri()}#{choices}")


def lines(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]
