"""Shorthands for the tests in a browser."""

PAGES = ["", "&show=all", "compare", "modes", "history"]


def visit(page, site, choices=""):
    page.goto("about:blank")
    page.goto(f"{(site / 'index.html').as_uri()}#{choices}")


def lines(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]
