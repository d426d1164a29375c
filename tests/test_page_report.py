"""`--html`: a report as one page."""

import pytest
from playwright.sync_api import expect
from projects import A
from stories import HTML, _explained
from visits import lines

from torchpace.causes.python_functions import Frame
from torchpace.report.compare_document import compare_document
from torchpace.report.html import to_page
from torchpace.stats.comparison import Report, Revision

pytestmark = [pytest.mark.in_process, pytest.mark.xdist_group("browser")]


def test_it_has_the_distributions_the_operators_and_the_flame_graph_as_text(page, tmp_path):
    case = _explained()
    case.name, case.samples = HTML, ([0.01, 0.011, 0.015], [0.03, 0.031, 0.045])
    case.before, case.after, case.notes = 0.011, 0.031, ["see `torchpace doctor`"]
    case.stacks = {(Frame(HTML, "a.py"),): 0.01}, {(Frame(HTML, "a.py"),): 0.03}
    report = Report(before=Revision(label=HTML), after=Revision(label="new"), cases=[case])
    (path := tmp_path / "report.html").write_text(to_page(compare_document(report)))
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(path.as_uri())
    assert lines(page, ".distribution tr")[:2] == [f"{HTML} 11.0 ms", "new 33.0 ms"]
    assert "11.0 ms" in (row := lines(page, ".summary tbody tr")[0]) and "33.0 ms" in row
    assert "torchpace doctor" in lines(page, "code")
    assert lines(page, ".bars tr")[0] == "aten::conv2d: slower per call; calls: 2 +19 ms 95%"
    assert lines(page, ".frame") == [f"{HTML} 30 ms", f"{HTML} 10 ms"]
    page.locator(".frame").first.click()
    shown = page.evaluate("getComputedStyle(document.activeElement, '::after').content")
    assert "10 ms to 30 ms" in shown
    assert page.locator("circle").count() == 6 and page.locator("img, script").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.evaluate("document.querySelector('.summary').scrollWidth") <= 360
    page.emulate_media(media="print")
    expect(page.locator(".frame").first).to_have_css("print-color-adjust", "exact")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "code", "text"),
    [
        (["compare", "old", "new"], 1, "new against old: 1 slower"),
        (["explain", "old", "new"], 0, "new against old: 1 slower"),
        (["bisect", "old", "new"], 0, "changed at"),
        (["rank", "new", "--threads=1,2"], 0, "share the first place"),
    ],
)
def test_each_command_writes_one(page, project, words, code, text):
    project.costs("old", a=1, b=1)
    project.costs("new", a=2, b=1)
    project.torchpace(*words, "-b", A, "--html", "out/report.html", code=code)
    page.goto((project.path / "out" / "report.html").as_uri())
    expect(page.locator("body")).to_contain_text(text)
    assert page.locator(".distribution svg").count() == 2
    for fact in (f"torchpace {words[0]}", project.git("rev-parse", "new")[:12], "Machine: box"):
        expect(page.locator("body")).to_contain_text(fact)
