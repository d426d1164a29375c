"""The published site in real Chromium, which can reach nothing but the site."""

import shutil
import subprocess
import threading

import pytest
import stories
from playwright.sync_api import expect
from projects import SUITE, Project
from visits import PAGES, lines, visit

from torchpace.dashboard.site import server_for

pytestmark = [pytest.mark.in_process, pytest.mark.xdist_group("browser")]


@pytest.fixture(scope="module")
def site(home, tmp_path_factory):
    project = Project.with_toy(tmp_path_factory.mktemp("story"))
    stories.tell(project)
    project.asv("publish")
    return project.path / "html"


@pytest.fixture(params=["disk", "sub-path"])
def address(request, site):
    if request.param == "disk":
        yield (site / "index.html").as_uri()
        return
    with server_for(site.parent, 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/html/"
        server.shutdown()


def test_a_visitor_clicks_from_a_regression_to_its_cause_and_into_the_explorer(address, page):
    page.goto(address)
    first = page.locator(".change").first
    expect(first.locator(".amount")).to_have_text("3.0× slower")
    first.locator("summary").click()
    expect(first).to_contain_text("Confirmed by processes")
    expect(first.locator(".chart .band")).to_have_count(1)
    expect(first.locator(".operators tr").first).to_contain_text("aten::conv2d")
    expect(first.locator(".operators tr").first).to_contain_text("+19 ms")
    expect(first.locator("code")).to_have_text(f'torchpace explain v2 v3 -b "{stories.SLOWED}"')
    link = first.get_by_role("link", name="The commit").get_attribute("href")
    assert link.startswith("https://example.invalid/commit/")

    first.get_by_role("link", name="Open in the explorer").click()
    expect(page.locator("#root")).to_contain_text("vision.Nets.time_inference")
    expect(page.locator("#root canvas").first).to_be_visible()
    page.get_by_role("link", name="Back to the conclusions").click()
    expect(page.locator("h1")).to_contain_text("v6 against v5")
    expect(first.locator(".operators")).to_be_visible()


def test_the_overview_sums_up_the_newest_revision_and_each_family_without_the_drift(page, site):
    visit(page, site)
    headline = "v6 against v5: 1 case slower, 1 with less memory and 1 newly failing"
    assert lines(page, "h1") == [headline]
    speeds = dict(line.split() for line in lines(page, ".card h3"))
    assert float(speeds["vision"]) == pytest.approx(100 / 3 ** (1 / 3), rel=0.01)
    assert float(speeds["text"]) == pytest.approx(100 / 1.2 ** (1 / 2), rel=0.01)


def test_changes_are_grouped_ranked_followed_up_and_the_right_way_up(page, site):
    visit(page, site, "page=changes")
    assert [line.split()[-1] for line in lines(page, "h2")] == ["v3", "v4", "v5", "v2", "v6"]
    amounts = [line.partition("× ")[2] for line in lines(page, ".amount")]
    assert amounts == ["slower", "lower", "less efficient", "slower", "slower"]
    assert lines(page, ".tags")[0] == "✓ confirmed still there output differs"
    assert lines(page, ".tags")[3] == "✓ confirmed recovered by v5"
    page.get_by_label("Show").select_option("Improvements")
    expect(page.locator("h1")).to_have_text("2 improvements")
    assert lines(page, ".amount")[0] == "2.00× less memory"


def test_an_open_change_explains_its_words_and_its_command_can_be_copied_again(page, site):
    visit(page, site, "page=changes")
    page.locator("main summary").first.click()
    for text in (
        "The output differs: the output has another value.",
        "Where else aten::conv2d shows",
        "scripts/setup makes",
    ):
        expect(page.locator(".change .body")).to_contain_text(text)
    button = page.locator(".command button")
    button.click()
    expect(button).not_to_have_text("Copy")
    expect(button).to_have_text("Copy")
    counts = "[1, 2].map(count => valueText({ unit: 'operators' }, count))"
    assert page.evaluate(counts) == ["1 operator", "2 operators"]


def test_html_in_a_name_or_a_subject_stays_text_on_every_page_and_in_commands(page, site):
    for name in PAGES:
        visit(page, site, f"page={name}")
        for summary in page.locator("main summary").all():
            summary.click()
        expect(page.locator("main details[open]:not(:has(> .body))")).to_have_count(0)
        assert page.locator("img").count() == 0
        assert (stories.HTML in page.locator("main").inner_text()) == (
            name not in ("modes", "operators")
        )
    visit(page, site, "page=changes&at=v6")
    page.locator("main summary").click()
    command = page.locator("code").inner_text().replace("torchpace", "printf '%s\\n'", 1)
    words = subprocess.check_output(["sh", "-c", command], text=True).splitlines()
    assert words[-1] == f"text.Nets.time_backward('{stories.HTML}', 'cpu', 'eager')"
    page.get_by_role("link", name="Open in the explorer").click()
    expect(page.locator("#root")).to_contain_text(stories.HTML)
    assert page.locator("img[src=x]").count() == 0


def test_filters_are_kept_in_the_address_and_from_page_to_page(page, site):
    visit(page, site, "page=changes")
    page.get_by_label("Pass").select_option("backward")
    page.get_by_label("Search").fill("lstm")
    expect(page.locator("h1")).to_have_text("1 regression")
    page.reload()
    page.get_by_role("link", name="Heat map").click()
    expect(page.locator(".heat tbody tr")).to_have_count(1)
    assert [round(int(c[:-1].replace("−", "-")), -1) for c in lines(page, ".heat td")] == [
        *(50, 0, 0, -30, 0)
    ]
    page.get_by_label("Machine").select_option("other")
    expect(page.locator("footer")).to_contain_text("Measured on other")
    page.get_by_role("link", name="Overview").click()
    expect(page.locator("h1")).to_have_text("Only v1 is measured so far")


def test_the_mode_table_names_the_winner_its_cost_and_what_did_not_fuse(page, site):
    visit(page, site, "page=modes")
    cells = dict(zip(lines(page, ".modes thead th")[1:], lines(page, ".modes td"), strict=True))
    assert "★ fastest" in cells["compile"] and "first call 20 s" in cells["compile"]
    assert "unfused" in cells["te"] and "★" not in cells["te"] + cells["eager"]


def test_a_branch_and_a_revision_measured_on_different_days_are_compared_without_drift(page, site):
    visit(page, site, "page=compare&a=stable&b=v5&pass=inference")
    rows = lines(page, "main > div > table tbody tr")
    assert rows[0].startswith("conv, inference") and rows[0].endswith("slower")
    assert [row.split()[-1] for row in rows[1:]] == ["same"] * 3
    assert lines(page, ".facts tbody tr") == ["numpy 1.26 2.0"]


def test_cases_without_a_sound_number_are_shown_with_their_reasons(page, site):
    visit(page, site, "page=gaps")
    assert lines(page, ".reason summary") == [
        "RuntimeError: no such kernel 1 case · v6",
        f"{stories.UNFUSED} 1 case · every revision",
        "there is no GPU 3 cases · every revision",
    ]


def test_it_works_by_keyboard_in_the_dark_and_on_a_phone(page, site):
    page.set_viewport_size({"width": 360, "height": 700})
    for name in PAGES:
        visit(page, site, f"page={name}")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, name
    visit(page, site)
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.get_by_role("button", name="Light or dark").press("Enter")
    page.reload()
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light
    page.locator(".change summary").first.press("Enter")
    expect(page.locator(".change figcaption")).to_contain_text("v3")
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowLeft")
    expect(page.locator(".change figcaption")).to_contain_text("v2")


@pytest.mark.parametrize(
    "choices",
    ["page=nowhere&machine=gone", "page=case&case=x", "page=compare&a=constructor", "q=zz"],
)
def test_an_address_that_no_longer_fits_says_so(page, site, choices):
    visit(page, site, choices)
    expect(page.locator(".empty")).to_be_visible()


def test_results_that_only_stock_asv_wrote_give_suspected_changes(page, project):
    project.configure(plugins=None, environment_type="virtualenv")
    project.suite(
        SUITE + "\ndef track_odd():\n    return [0, float('inf'), -3][toy.COST['b'] - 1]\n"
    )
    project.asv("machine", "--yes", "--machine=plain")
    for at, cost in enumerate((1, 1, 2), 1):
        commit = project.costs(f"v{at}", a=cost, b=at)
        options = ["-E", "existing", "--set-commit-hash", commit, "--machine=plain"]
        project.asv("run", *options, env={"ASV_PYTHONPATH": str(project.path)})
    assert not list(project.path.glob("results/*/*.notes"))
    project.torchpace("publish")
    site = project.path / "html"
    visit(page, site, "page=changes&q='a'")
    assert lines(page, ".amount") == ["2.00× slower"]
    assert lines(page, ".tags") == ["? suspected still there"]
    for name in PAGES:
        visit(page, site, f"page={name}")
        assert "NaN" not in page.locator("main").inner_text()
    visit(page, site, "page=gaps")
    assert lines(page, ".reason summary") == [
        "the benchmark returned an infinite number 1 case · v2"
    ]


def test_a_site_of_which_only_the_front_page_was_kept_is_replaced(project, site):
    project.asv("run")
    shutil.copytree(site / "torchpace", project.path / "html" / "torchpace")
    shutil.copy(site / "index.html", project.path / "html")
    project.torchpace("publish")
    assert "vision.Nets" not in (project.path / "html" / "torchpace" / "data.js").read_text()


def test_a_range_narrows_the_page_and_one_without_results_says_so(page, project):
    stories.tell(project)
    project.asv("publish", "v1..v3")
    visit(page, project.path / "html")
    assert lines(page, "h1") == ["v3 against v2: 1 case slower"]
    project.commit("v7")
    project.asv("publish", "v6..v7")
    visit(page, project.path / "html")
    assert lines(page, "h1") == ["Nothing to show"]
