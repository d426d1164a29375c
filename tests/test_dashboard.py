"""The published site in real Chromium, which can reach nothing but the site."""

import json
import re
import shutil
import subprocess
import threading

import pytest
import stories
from playwright.sync_api import expect
from projects import SUITE, Project
from visits import PAGES, lines, visit, walk

from torchpace.dashboard.site import server_for
from torchpace.stats.comparison import Comparison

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
    expect(first.locator(".amount b")).to_have_text("3.0× slower")
    first.locator("summary").click()
    expect(first).to_contain_text("measured again in fresh processes")
    expect(first.locator(".chart .band")).to_have_count(1)
    expect(first.locator(".operators tr").first).to_contain_text("aten::conv2d")
    expect(first.locator(".operators tr").first).to_contain_text("+19 ms")
    expect(first.locator("code")).to_have_text(f'torchpace explain v2 v3 -b "{stories.SLOWED}"')
    link = first.get_by_role("link", name="The commit").get_attribute("href")
    assert link.startswith("https://example.invalid/commit/")

    first.get_by_role("link", name="Open in the explorer").click()
    expect(page.locator("#case")).to_have_text(stories.SLOWED)
    page.get_by_label("conv, cpu, te").check()
    # With the drift of that day, which the other pages take out.
    expect(page.locator("figcaption")).to_contain_text(
        re.compile(r"v6 4[12]\.\d ms; conv, cpu, te: 2")
    )
    page.get_by_role("link", name="Back to the conclusions").click()
    expect(first.locator(".operators")).to_be_visible()


def test_the_first_page_sums_up_the_newest_step_as_the_comparison_does(page, site):
    visit(page, site)
    summary = "Of 10 cases: 1 worse, 1 failed, 1 better and 7 the same."
    assert lines(page, ".answer") == [f"v6 against v5. {summary}"]
    page.get_by_role("link", name="v6 against v5").click()
    expect(page.locator(".answer")).to_have_text(summary)


def test_each_family_has_its_speed_without_the_drift(page, site):
    visit(page, site, "page=history")
    speeds = dict(line.split() for line in lines(page, ".card h3"))
    assert float(speeds["vision"]) == pytest.approx(100 / 3 ** (1 / 3), rel=0.01)
    assert float(speeds["text"]) == pytest.approx(100 / 1.2 ** (1 / 2), rel=0.01)


def test_changes_are_ranked_followed_up_and_the_right_way_up(page, site):
    visit(page, site, "show=worse")
    amounts = [line.partition("× ")[2] for line in lines(page, ".amount b")]
    assert amounts == ["slower", "lower", "less efficient", "slower", "slower"]
    assert lines(page, ".tags")[0] == "in v3 ✓ confirmed still there output differs"
    assert lines(page, ".tags")[3] == "in v2 not confirmed recovered by v5"
    assert lines(page, ".subject")[0] == "change 3"
    page.get_by_label("Show").select_option("Lasting regressions")
    expect(page.locator(".change")).to_have_count(4)
    page.get_by_label("To").select_option("v4")
    expect(page.locator(".change")).to_have_count(3)


def test_what_is_quicker_with_another_result_is_no_improvement(page, site):
    visit(page, site, "show=better")
    assert lines(page, ".amount") == ["2.00× less memory exact"]
    visit(page, site, "show=all&q=lstm backward")
    assert "different (1.50× quicker)" in lines(page, ".amount b")
    visit(page, site, "page=compare&a=v4&b=v5")
    assert "1 different" in lines(page, ".answer")[0] and "better" not in lines(page, ".answer")[0]


def test_a_later_same_withdraws_confirmed_everywhere(page, project):
    stories.tell(project)
    same = Comparison(
        name="", verdict="same", threshold=0.05, ratio=1, low=0.98, high=1.02, pairs=4
    )
    stories.repeat(project, stories.SLOWED, "v2", "v3", same)
    project.asv("publish")
    visit(page, project.path / "html", "show=all&q=conv inference")
    assert lines(page, ".amount") == ["2.00× less memory exact"]
    visit(page, project.path / "html", "page=compare&a=v2&b=v3&q='eager' time_inference")
    assert re.search("unsure .* its measurements disagree", lines(page, "tbody tr")[0])
    assert "| + " not in project.asv("compare", "v2", "v3", "-m", "box").out
    rows = project.torchpace("export", "--format=jsonl", "-b", stories.SLOWED).out.splitlines()
    assert [json.loads(rows[2])[key] for key in ("verdict", "confirmed")] == ["unsure", False]


def test_a_step_has_one_verdict_and_ratio_wherever_it_is_shown(page, site):
    assert walk(page, Project(site.parent), "box") > 40


def test_an_open_change_explains_its_words_and_its_command_can_be_copied_again(page, site):
    visit(page, site)
    page.locator("main summary").first.click()
    for text in ("The output differs: the output has another value.", "scripts/setup makes"):
        expect(page.locator(".change .body")).to_contain_text(text)
    button = page.locator(".command button")
    button.click()
    expect(button).not_to_have_text("Copy")
    expect(button).to_have_text("Copy")
    counts = "[1, 2].map(count => valueText({ unit: 'operators' }, count))"
    assert page.evaluate(counts) == ["1 operator", "2 operators"]


def test_an_operator_has_its_share_of_a_change_and_not_the_cases_ratio(page, site):
    visit(page, site, "page=history&q=nn.Conv2d")
    assert lines(page, "#section-operators tbody tr") == ["aten::conv2d conv"]
    page.locator("#found").get_by_role("link", name="aten::conv2d").click()
    expect(page.locator("tbody tr")).to_contain_text("95% of it")
    expect(page.locator("main")).to_contain_text("Which models use it is not known here")


def test_html_in_a_name_or_a_subject_stays_text_on_every_page_and_in_commands(page, site):
    for name in PAGES:
        visit(page, site, f"page={name}")
        for summary in page.locator("main summary").all():
            summary.click()
        expect(page.locator("main details[open]:not(:has(> .body))")).to_have_count(0)
        assert page.locator("img").count() == 0
        assert (stories.HTML in page.locator("main").inner_text()) == (name != "modes")
    visit(page, site, "page=changes&at=v6")
    page.locator("main summary").click()
    command = page.locator(".command code").inner_text().replace("torchpace", "printf '%s\\n'", 1)
    words = subprocess.check_output(["sh", "-c", command], text=True).splitlines()
    assert words[-1] == f"text.Nets.time_backward('{stories.HTML}', 'cpu', 'eager')"
    page.get_by_role("link", name="Open in the explorer").click()
    expect(page.locator("#case")).to_contain_text(stories.HTML)
    assert page.locator("img[src=x]").count() == 0


def test_the_machine_revisions_and_filters_stay_through_every_switch(page, site):
    visit(page, site, "page=compare")
    page.get_by_label("To").select_option("v5")
    page.get_by_label("From").select_option("v1")
    page.get_by_label("Pass").select_option("backward")
    page.get_by_label("Search").fill("lstm")
    expect(page.locator("h1")).to_have_text("From v1 to v5")
    page.reload()
    page.get_by_role("link", name="History").click()
    expect(page.locator(".heat tbody tr")).to_have_count(1)
    assert lines(page, ".heat td") == ["1.50× slower", "same", "same", "different (1.50× quicker)"]
    page.get_by_label("Machine").select_option("other")
    expect(page.locator(".empty").first).to_contain_text("other has no result for v5")
    page.get_by_role("link", name="What got worse").click()
    expect(page.locator("h1")).to_have_text("Nothing before v1 is measured")
    page.get_by_role("link", name="box has 6 measured revisions").click()
    expect(page.locator("h1")).to_have_text("What got worse from v1 to v5")
    assert page.get_by_label("Search").input_value() == "lstm"


@pytest.mark.parametrize(
    ("old", "title"),
    [
        ("index.html#page=upgrade&a=v1&b=v3", "From v1 to v3"),
        ("index.html#page=changes&at=v3", "What got worse from v2 to v3"),
        ("index.html#page=modes&at=v2", "Which mode is fastest on v2"),
        ("index.html#page=heat&until=v4&family=text", "History"),
        ("index.html#page=operator&operator=aten::conv2d", "aten::conv2d"),
        (f"index.html#page=case&case={stories.SLOWED}", "conv, inference"),
        (
            f"explorer.html?case={stories.CHEATS}#view=explore&params=0",
            "Raw values of lstm, backward",
        ),
        ("explorer.html#view=explore&bench=text.Nets.track_rate", "Raw values of lstm, rate"),
    ],
)
def test_the_links_of_an_earlier_site_lead_to_their_subject(page, site, old, title):
    page.goto(f"{site.as_uri()}/{old}")
    expect(page.locator("h1")).to_have_text(title)
    page.get_by_role("link", name="From A to B").click()
    expect(page.locator("h1")).to_contain_text("From v")


def test_the_modes_have_a_winner_its_cost_and_what_did_not_fuse(page, site):
    visit(page, site, "page=modes")
    rows = {row.split()[0]: row for row in lines(page, ".modes tbody tr")}
    assert "★ fastest" in rows["compile"] and re.search(r"2\d\.\d s$", rows["compile"])
    assert "unfused" in rows["te"] and "★" not in rows["te"] + rows["eager"]
    shown = page.locator(".modes tr", has_text="the baseline").locator(".value").first.inner_text()
    page.get_by_role("link", name="eager").click()
    expect(page.locator("tbody .value").first).to_have_text(shown)


def test_a_branch_and_a_revision_measured_on_different_days_are_compared_without_drift(page, site):
    visit(page, site, "page=compare&a=stable&b=v5&pass=inference")
    assert lines(page, "td[data-title=Verdict] [data-step]") == ["3.0× slower", *["same"] * 3]
    assert "unfused" in lines(page, "#section-others")[0]
    assert lines(page, ".facts tbody tr") == ["numpy 1.26 2.0"]


def test_what_was_not_run_is_said_with_its_reasons(page, site):
    visit(page, site, "q=cuda")
    assert lines(page, "#found p")[0] == "cuda was not run on box."
    visit(page, site)
    page.get_by_role("link", name="Nothing was run on cuda").click()
    expect(page.locator("#section-gaps h2")).to_be_in_viewport()
    assert lines(page, ".reason summary") == [
        "failed: RuntimeError: no such kernel 1 case · v6",
        "skipped: there is no GPU 3 cases · every revision",
        f"{stories.UNFUSED} 1 case · every revision",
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
    assert lines(page, ".tags") == ["in v3 ? suspected still there"]
    for name in PAGES:
        visit(page, site, f"page={name}")
        assert "NaN" not in page.locator("main").inner_text()
    visit(page, site, "page=gaps")
    assert lines(page, ".reason summary") == [
        "failed: the benchmark returned an infinite number 1 case · v2"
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
    assert lines(page, "h1") == ["What got worse from v2 to v3"]
    project.commit("v7")
    project.asv("publish", "v6..v7")
    visit(page, project.path / "html")
    assert lines(page, "h1") == ["Nothing to show"]
