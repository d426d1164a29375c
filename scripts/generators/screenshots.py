"""Pictures of every view of the site in html/, wide and narrow, light and dark."""

from pathlib import Path

from playwright.sync_api import Page

from tests.support.browser import PAGES, chromium

ROOT = Path(__file__).resolve().parents[2]
FOLDER = ROOT / ".asv" / "shots"
WIDTHS = {"wide": 1200, "narrow": 390}


def shoot(page: Page, site: Path, folder: Path, suffix: str) -> None:
    def save(name: str) -> None:
        page.wait_for_timeout(150)  # graphs are drawn once they know their width
        page.screenshot(path=folder / f"{name}-{suffix}.png", full_page=True)
        if page.evaluate("document.documentElement.scrollWidth > innerWidth"):
            print(f"{name}-{suffix} is wider than the window")

    address = (site / "index.html").as_uri()
    for name in ["changes", *PAGES]:
        page.goto(f"{address}#page={name}" if name in PAGES else address)
        save(name)
    if (operators := page.locator("main a[href*='operator=']")).count():
        operators.first.click()
        save("operator")
    page.goto(address)
    if page.locator(".change").count():
        page.locator(".change summary").first.click()
        save("opened")
        page.get_by_role("link", name="Whole history of this case").click()
        save("case")
        page.get_by_role("link", name="Open in the explorer").first.click()
        for box in page.locator(".series input").all()[:2]:
            box.check()
        save("explorer")


def main() -> None:
    with chromium() as browser:
        for size, width in WIDTHS.items():
            for scheme in ("light", "dark"):
                page = browser.new_page(viewport={"width": width, "height": 800})
                page.emulate_media(color_scheme="dark" if scheme == "dark" else "light")
                page.on("pageerror", lambda error: print(error.stack))
                shoot(page, ROOT / "html", FOLDER, f"{size}-{scheme}")
    print(f"Wrote {FOLDER.relative_to(ROOT)}")
