"""The dashboard over long and untidy histories, and keeping the visitor's place."""

import json
import math
import random
import subprocess

import pytest
import stories
from playwright.sync_api import expect
from projects import Project
from visits import PAGES, lines, visit, walk

from torchpace.dashboard import verdict_table
from torchpace.history.asv_files import save_machine, save_suite
from torchpace.history.store import MachineResults
from torchpace.protocol.cases import cases_of
from torchpace.stats.samples import GpuRecord, Measurement, SideSamples

pytestmark = [pytest.mark.xdist_group("browser"), pytest.mark.slow]

COUNT = 210
TIMES = stories.benchmark(
    "nets.Nets.time_inference", "seconds", ["step", "flat", "breaks"], devices=["cuda"]
)
COUNTS = stories.benchmark("nets.Nets.track_operators", "operators", ["flat"], devices=["cuda"])
GPU = GpuRecord(name="Some GPU", sm_clock_mhz=(1400, 1410))


def truth(case, at):
    model = case.values["model"]
    if case.benchmark is COUNTS:
        return 71 if at < 100 else 64
    if model == "breaks" and at >= 205:
        return None
    return 0.02 if model == "step" and at >= 100 else 0.01


def side(case, at, drift, rng):
    if (value := truth(case, at)) is None:
        return SideSamples(status="failed", reason="RuntimeError: out of memory")
    if case.benchmark is COUNTS:
        return SideSamples(values=[value] * 4, log_times=[math.log(value)] * 4)
    values = [value * rng.lognormvariate(0, 0.004) for _ in range(8)]
    own = {"log_times": list(map(math.log, values)), "gpu_seconds": [value / 2]}
    return SideSamples(values=[one * drift for one in values], **own)


@pytest.fixture(scope="module")
def site(home, tmp_path_factory):
    """`gpu-box` has every revision, paired with the one before and the first. `laptop` has two."""
    project = Project.with_toy(tmp_path_factory.mktemp("long"))
    project.configure(branches=["main", "stable"])
    stream = "".join(
        f"commit refs/heads/main\nmark :{at + 1}\n"
        f"committer t <t@example.invalid> {2 * 10**9 + at} +0000\n"
        f"data 1\nx\n{'from refs/heads/main^0' if at == 0 else ''}\n"
        f"reset refs/tags/v1.{at}\nfrom :{at + 1}\n\n"
        for at in range(COUNT)
    )
    subprocess.run(
        ["git", "fast-import", "--quiet"], input=stream.encode(), cwd=project.path, check=True
    )
    commits = project.git("rev-list", "--reverse", "main").split()[-COUNT:]
    project.git("branch", "stable", "v1.50")
    folder, rng = project.path / "results", random.Random(0)
    save_suite(folder, {one["name"]: one for one in (TIMES, COUNTS)})
    for machine, places in (("gpu-box", range(COUNT)), ("laptop", [150, 151])):
        save_machine(folder, {"machine": machine})
        stored = MachineResults(folder, lambda commit, name=machine: stories._header(name, commit))
        for at in places:
            rotation, drift = sorted({places[0], max(places[0], at - 1), at}), rng.uniform(0.8, 1.3)
            for case in (*cases_of(TIMES), *cases_of(COUNTS)):
                sides = [side(case, one, drift, rng) for one in rotation]
                measured = Measurement(sides=sides, timed=case.timed, gpu=GPU)
                facts = {commits[at]: {"packages": {"numpy": "2.0"}}}
                stored.put(case, measured, [commits[one] for one in rotation], facts)
    project.torchpace("publish")
    return project.path / "html"


@pytest.fixture
def show(page, site):
    return lambda choices="": visit(page, site, f"machine=gpu-box&{choices}")


def test_every_page_shows_both_branches_and_fits_a_tablet(page, show):
    page.set_viewport_size({"width": 768, "height": 700})
    for name in PAGES:
        for branch in ("main", "stable"):
            show(f"page={name}&branch={branch}")
            assert not {"NaN", "undefined"} & set(page.locator("main").inner_text().split())
            assert page.evaluate("document.documentElement.scrollWidth") <= 768
    show("page=changes&branch=stable")
    assert lines(page, "h2") == ["0 regressions of models and other cases"]
    show("page=gaps")
    assert lines(page, ".reason summary") == [
        "failed: RuntimeError: out of memory 1 case · v1.205 to v1.209"
    ]


def test_a_step_on_a_gpu_has_one_verdict_and_ratio_wherever_it_is_shown(page, site):
    assert walk(page, Project(site.parent), "gpu-box", ("v1.99", "v1.100")) > 800


def test_swapping_gives_the_inverse_and_a_count_is_neither_better_nor_worse(page, show):
    show("page=compare&a=1.60&b=1.140")
    assert lines(page, ".answer") == ["Of 4 cases: 1 worse, 1 with another count and 2 the same."]
    assert "71 operators 64 operators 1.11× fewer" in lines(page, "tbody tr")[1]
    slower = lines(page, "[data-step]")[0]
    page.get_by_role("link", name="Swap").click()
    expect(page.locator("h1")).to_have_text("From v1.140 to v1.60")
    assert lines(page, "[data-step]")[0] == slower.replace("slower", "faster")


def test_two_revisions_that_python_has_not_judged_get_no_verdict_from_the_script(page, show):
    assert COUNT > verdict_table.MOST_REVISIONS + 3
    show("page=compare&a=v1.3&b=v1.140&q=step")
    assert lines(page, "[data-step]") == ["not judged", "2.00× slower"]
    assert lines(page, "code")[0] == "asv compare v1.3 v1.140 -m gpu-box"


def test_a_move_says_where_a_change_began_and_what_no_longer_runs(page, show):
    show("page=compare&a=v1.50")
    assert lines(page, ".answer")[0].startswith("Of 4 cases: 1 worse, 1 failed,")
    assert "in v1.100" in lines(page, "tbody tr")[0]
    assert lines(page, "tbody tr")[1].endswith("RuntimeError: out of memory")
    show("page=compare&a=v1.207")
    assert "1 failed" in lines(page, ".answer")[0]


def test_a_case_has_the_facts_of_its_gpu_and_a_revision_its_whole_environment(page, show):
    show("page=case&case=nets.Nets.time_inference('step', 'cuda', 'eager')")
    assert "busy for 10.0 ms Some GPU, 1,400 to 1,410 MHz" in lines(page, "tbody tr")[0]
    show("page=revisions")
    page.get_by_text("The machine, and all that was installed").first.click()
    expect(page.locator(".facts")).to_contain_text("numpy")


@pytest.mark.parametrize("name", ["", "history", "modes", "compare"])
def test_a_filter_that_matches_nothing_is_named_as_the_reason(page, show, name):
    show(f"page={name}&q=nothing")
    assert lines(page, ".empty")[0].startswith("No case matches the filters.")


def test_a_filter_that_leaves_only_cases_without_a_number_is_named_too(page, home, tmp_path):
    stories.tell(project := Project.with_toy(tmp_path))
    project.asv("publish")
    for name in ("changes", "heat"):
        visit(page, project.path / "html", f"page={name}&device=cuda")
        assert lines(page, ".empty")[0].startswith("None of these cases has a number.")


def test_switching_machines_keeps_the_revisions(page, show):
    show("page=compare&a=v1.150&b=v1.151")
    page.get_by_label("Machine").select_option("laptop")
    expect(page.locator("footer")).to_contain_text("laptop")
    assert lines(page, "h1") == ["From v1.150 to v1.151"] and not lines(page, ".empty")


@pytest.mark.parametrize("width", [390, 1200])
def test_the_explorer_opens_with_its_graph_its_case_and_the_way_back_in_view(page, show, width):
    page.set_viewport_size({"width": width, "height": 700})
    show()
    page.locator(".change > summary").click()
    for _ in range(15):
        page.get_by_role("link", name="Open in the explorer").click()
        back = page.get_by_role("link", name="Back to the conclusions")
        for part in (page.locator("#case"), back, page.locator(".card .chart")):
            expect(part).to_be_in_viewport(ratio=1)
        expect(page.locator(".chart .line")).to_be_visible()
        assert "'step'" in page.locator("#case").inner_text()
        back.click()
        expect(page.locator(".change[open] .chart")).to_be_visible()


def test_back_and_a_shared_link_return_to_a_row_far_down(page, show):
    show("page=history")
    page.get_by_role("button", name="Show more").click()
    row = page.locator("#section-revisions > table > tbody > tr").nth(40)
    assert page.evaluate("document.activeElement.closest('tr').sectionRowIndex") == 8
    row.locator("summary").click()
    expect(row.locator(".facts")).to_be_visible()
    link = row.get_by_role("link", name="From")
    link.scroll_into_view_if_needed()
    address, top = page.url, page.evaluate("scrollY")
    link.click()
    expect(page.locator("h1")).to_contain_text("From")
    assert page.evaluate("scrollY") == 0
    page.go_back()
    expect(row.locator(".facts")).to_be_visible()
    assert page.evaluate("scrollY") == pytest.approx(top, abs=2) and top > 2000
    page.goto("about:blank")
    page.goto(address)
    expect(row.locator("summary")).to_be_in_viewport()


def test_the_heat_map_has_the_revisions_that_changed_and_keeps_them_in_view(page, show):
    page.set_viewport_size({"width": 390, "height": 160})
    show("page=history")
    assert lines(page, ".heat thead th") == ["", "v1.100"]
    head, region = page.locator(".heat thead th").last, page.locator(".scroll")
    assert region.evaluate("one => (one.scrollTop = 1000, one.scrollTop)") > 0
    assert head.bounding_box()["y"] == pytest.approx(region.bounding_box()["y"], abs=3)
    page.get_by_role("link", name="2.00× slower").press("Enter")
    expect(page.locator(".change[open]")).to_contain_text("in v1.100")


def test_a_tap_reads_a_point_and_a_graph_leaves_the_browser_its_keys(browser, site):
    page = browser.new_page(has_touch=True, viewport={"width": 390, "height": 700})
    visit(
        page,
        site,
        "machine=gpu-box&page=case&case=nets.Nets.time_inference('step', 'cuda', 'eager')",
    )
    chart, caption = page.locator(".chart").first, page.locator("figcaption b").first
    expect(chart.locator(".line")).to_have_count(1)
    chart.tap(position={"x": 1, "y": 50})
    expect(caption).to_have_text("v1.0")
    chart.press("Alt+ArrowRight")
    expect(caption).to_have_text("v1.0")
    page.close()


def test_one_run_on_a_faster_machine_is_no_regression_and_export_needs_no_suite(page, project):
    rng, folder = random.Random(1), project.path / "results"
    flat = {
        "name": "b.time_flat",
        "params": [],
        "param_names": [],
        "type": "time",
        "unit": "seconds",
        "version": "1",
        "code": "",
    }
    save_suite(folder, {flat["name"]: flat})
    save_machine(folder, {"machine": "m"})
    stored = MachineResults(folder, lambda commit: stories._header("m", commit))
    for at in range(30):
        value = 1e-3 * rng.gauss(1, 0.01) * (0.4 if at == 15 else 1)
        alone = Measurement(
            sides=[SideSamples(values=[value * rng.gauss(1, 0.005) for _ in range(8)])]
        )
        stored.put(next(cases_of(flat)), alone, [commit := project.commit()], {commit: {}})
    project.git("rm", "-r", "--quiet", "benchmarks")
    project.torchpace("publish")
    visit(page, project.path / "html", "page=changes&show=all")
    assert lines(page, "h2") == ["0 changes of models and other cases"]
    rows = project.torchpace("export", "--format=jsonl").out.splitlines()
    assert len(rows) == 30 and json.loads(rows[15])["value"] < 5e-4
