"""The history that the repository ships: it still opens, and the shipped page is made from it."""

import filecmp
import json
import re
import shutil
from itertools import pairwise, product

import pytest
import stories
from playwright.sync_api import expect
from projects import ROOT, Project
from visits import PAGES, lines, visit

from scripts.figures.reproductions import SCRIPTS, claim
from scripts.generators.findings import largest_lasting, recorded_findings
from torchpace.causes import recorded
from torchpace.dashboard.pages import STATIC
from torchpace.report.wording import remarks

pytestmark = pytest.mark.xdist_group("browser")

MACHINES = MACHINE, ZEN5 = "epyc-2core", "epyc-zen5-2core"
"""A user's own machines may stand beside them. The page opens on the first."""
RELEASES = [
    "v2.0.1",
    "v2.2.2",
    "v2.4.1",
    "v2.5.0",
    "v2.6.0",
    "v2.7.0",
    "v2.9.1",
    "v2.12.1",
    "v2.15.0",
    "v2.16.0",
]


@pytest.fixture(scope="module")
def workspace(home, tmp_path_factory):
    path = tmp_path_factory.mktemp("recorded")
    for name in ("benchmarks", *(f"results/{machine}" for machine in MACHINES)):
        shutil.copytree(ROOT / name, path / name)
    for name in ("asv.conf.json", "releases.json", "results/benchmarks.json"):
        shutil.copy(ROOT / name, path / name)
    workspace = Project(path)
    workspace.torchpace("publish")
    return workspace


@pytest.fixture
def site(workspace):
    return workspace.path / "html"


def test_the_known_changes_are_found_at_their_releases(page, site):
    visit(page, site, "page=changes&q=multinomial")
    assert lines(page, "h2")[0] == "1 regression began in v2.7.0"
    expect(page.locator(".cause").first).to_contain_text("aten::exponential_")
    page.locator("main summary").first.click()
    link = page.get_by_role("link", name="Upstream changes, v2.6.0 to v2.7.0")
    assert link.get_attribute("href").startswith("https://github.com/pytorch/pytorch/compare/")

    # Computing bf16 in fp32 is slower on a CPU with bf16 instructions. This one has none.
    visit(page, site, "page=changes&show=all&q=sdpa_math")
    assert lines(page, "h2")[0] == "1 change began in v2.5.0"
    assert lines(page, ".amount")[0].endswith("faster")
    expect(page.locator(".cause").first).to_contain_text("aten::bmm")


def test_each_machine_has_its_own_verdict_on_a_release(page, site):
    for machine, verdict in ((MACHINE, "faster"), (ZEN5, "slower")):
        visit(page, site, f"page=changes&show=all&q=sdpa_math&at=2.5.0&machine={machine}")
        assert lines(page, ".amount")[0].endswith(verdict)


def test_a_change_is_not_pinned_on_a_release_whose_parent_was_not_measured(page, site):
    visit(page, site, "page=changes&q='softmax'")
    assert lines(page, "h2") == ["1 regression began between v2.7.0 and v2.9.1"]
    page.locator("main summary").click()
    expect(page.locator("code").last).to_contain_text("torchpace bisect v2.7.0 v2.9.1")


def test_the_overview_gives_each_model_one_place_and_a_count_of_zero_a_verdict(page, site):
    visit(page, site)
    models = [name.partition(",")[0] for name in lines(page, ".change:not(.finding) .name b")]
    assert models[:2] == ["multinomial", "dropout"] and len(set(models)) == 5
    visit(page, site, "page=compare&a=v2.0.1&b=v2.16.0&q=fusion profiling-te")
    assert lines(page, "tbody tr")[0].endswith("20 kernels 0 kernels fewer")


def test_a_regression_says_how_much_of_it_is_left(page, site):
    series = json.loads((site / "relative.json").read_text())["series"]
    series = [one for one in series if one["machine"] == MACHINE]
    for query, name, fate, since in (
        ("dropout, forward", "time_forward('dropout'", "still there", 4),
        (
            "mnist_cnn inference simple-none",
            "time_inference('mnist_cnn', 'cpu', 'simple",
            "partly recovered",
            0,
        ),
    ):
        (points,) = (one["points"] for one in series if name in one["name"])
        visit(page, site, f"q={query}")
        shown = re.search(f"{fate}, now ([\\d.]+)×", lines(page, ".tags")[0])[1]
        assert float(shown) == pytest.approx(points[-1]["ratio"] / points[since]["ratio"], rel=0.02)


def test_what_built_up_slowly_is_counted_and_what_is_unsure_is_not_averaged(page, site):
    visit(page, site, "q=resnet18")
    expect(page.locator("main")).to_contain_text("Timed cases in v2.16.0: 1 slower and 1 unsure")
    expect(page.locator(".change:not(.finding)")).to_have_count(0)
    visit(page, site, "pass=loading")
    assert lines(page, "h1") == ["v2.16.0 against v2.15.0: too noisy to tell"]
    assert "average" not in lines(page, ".lead")[0]


def test_the_mode_table_offers_to_pair_what_it_cannot_tell_apart(page, site):
    visit(page, site, "page=modes")
    cells = " ".join(lines(page, ".modes td"))
    assert "may be fastest" in cells and "tied" not in cells
    assert lines(page, "code")[0].startswith("torchpace run v2.16.0 -b ")


def test_each_confirmed_regression_has_a_cause(page, site):
    visit(page, site, "page=changes&evidence=confirmed")
    for more in page.locator("button.more:visible").all()[::-1]:
        more.click()
    count = int(lines(page, "h1")[0].split()[0])
    assert len(lines(page, ".cause")) == count > 0


def test_the_second_cpu_has_few_unsure_steps_and_regressions_of_its_own(page, site):
    visit(page, site, f"machine={ZEN5}&q=sdpa_math")
    assert lines(page, ".cause")[0].startswith("aten::bmm")
    unsure = judged = 0
    for before, after in pairwise(RELEASES):
        visit(page, site, f"machine={ZEN5}&page=compare&a={before}&b={after}")
        counts = re.findall(r"(\d+) (slower|faster|same|unsure)", lines(page, ".lead")[0])
        unsure += sum(int(count) for count, verdict in counts if verdict == "unsure")
        judged += sum(int(count) for count, _ in counts)
    assert judged >= 599 and 0 < unsure <= 0.05 * judged


def test_the_shipped_page_says_what_a_new_one_would(page, site):
    """If this fails, run `torchpace publish` and commit html/."""
    names = [path.name for path in STATIC.iterdir() if path.suffix != ".html"]
    assert filecmp.cmpfiles(STATIC, ROOT / "html" / "torchpace", names, shallow=False)[0] == names
    for name, machine in product(PAGES, MACHINES):
        texts = []
        for one in (site, ROOT / "html"):
            visit(page, one, f"page={name}&machine={machine}")
            texts.append(lines(page, "main"))
        assert texts[0] == texts[1]


def test_stock_asv_compares_it_on_a_machine_that_has_measured_nothing(workspace):
    table = workspace.asv("compare", "v2.6.0", "v2.7.0").out.splitlines()
    assert next(row for row in table if "multinomial" in row).startswith("| +")


@pytest.mark.parametrize(
    ("factor", "marked"),
    [("1.1", [("-", "sdpa_math")]), ("1.05", [("+", "multinomial"), ("-", "sdpa_math")])],
)
def test_asv_compare_marks_only_what_the_pairs_confirm(workspace, factor, marked):
    """These two were measured on different days, and 17 of their raw times differ."""
    table = workspace.asv("compare", "v2.4.1", "v2.5.0", "--factor", factor).out
    assert re.findall(r"^\| ([-+!*x]) .*?\('(\w+)'", table, re.MULTILINE) == marked


def test_swapping_two_releases_swaps_their_verdicts(page, site):
    for ends in pairwise(RELEASES[2:6]):
        counts = []
        for a, b in (ends, ends[::-1]):
            visit(page, site, f"page=compare&a={a}&b={b}")
            tally = lines(page, ".lead")[0].partition(".")[0]
            counts.append(
                {word: n for n, word in re.findall(r"(\d+) (slower|faster|same|unsure)", tally)}
            )
        swapped = {"slower": "faster", "faster": "slower"}
        assert {swapped.get(word, word): n for word, n in counts[0].items()} == counts[1] != {}


@pytest.mark.parametrize("base", ["", "first"])
def test_a_cell_of_the_heat_map_agrees_with_the_comparison_that_it_opens(page, site, base):
    visit(page, site, f"page=heat&base={base}")
    read = "all => all.map(one => [one.hash, one.textContent, one.parentElement.className])"
    cells = page.locator(".heat td a").evaluate_all(read)
    opened = """cells => cells.map(([address]) => {
        history.replaceState(null, "", address);
        drawPage(scopeOf(chosen()));
        const text = one => document.querySelector(one)?.textContent;
        return [".lead", "b.worse", "b.better"].map(text);
    })"""
    assert sum(kind != "flat" for *_, kind in cells) > 10
    pages = page.evaluate(opened, cells)
    for (_, text, kind), (lead, worse, better) in zip(cells, pages, strict=True):
        percent = re.search(r"takes (\d+)% (more|less)", lead)
        assert text == (f"{'+' if percent[2] == 'more' else '−'}{percent[1]}%" if percent else "0%")
        assert kind == "flat" or (worse if kind.startswith("worse") else better)


def test_a_release_has_one_value_wherever_it_is_shown(page, site):
    visit(page, site, "page=changes&q=multinomial&at=2.7.0")
    page.locator(".change > summary").click()
    value = re.search(r"to ([\d.]+ ms) in v2.7.0", page.locator(".body p").first.inner_text())[1]
    expect(page.locator("figcaption")).to_contain_text(f"v2.7.0 {value}")
    for other in ("v2.6.0", "v2.0.1"):
        visit(page, site, f"page=compare&q=multinomial&a={other}&b=2.7.0")
        assert lines(page, "tbody td")[2] == value


@pytest.mark.parametrize(
    ("query", "title"),
    [
        ("bernoulli", "dropout, forward"),
        ("scripted", "jit, backward"),
        ("softmax, forward", "softmax, forward"),
    ],
)
def test_search_finds_operators_and_titles(page, site, query, title):
    visit(page, site, f"page=changes&q={query}")
    assert title in lines(page, ".name b")


def test_an_upgrade_leads_to_an_operator_and_on_to_its_cases(page, site):
    visit(page, site, "page=upgrade&a=2.6.0&b=2.16.0")
    assert "in v2.7.0" in lines(page, "tbody tr")[0]
    assert lines(page, "code")[0].startswith("torchpace compare --torch 2.6.0 2.16.0")
    page.get_by_role("link", name="aten::bernoulli_").first.click()
    expect(page.locator("h1")).to_have_text("aten::bernoulli_")
    page.get_by_role("link", name="dropout, forward").click()
    expect(page.locator("h1")).to_have_text("dropout, forward")


def test_a_finding_leads_to_the_models_that_use_its_operator_and_back(page, site):
    visit(page, site, "page=operator&operator=aten::bmm")
    page.locator("main table").last.get_by_role("link").first.click()
    used = page.locator("section", has_text="The operators that it uses")
    for more in used.locator("button.more:visible").all():
        more.click()
    expect(used.locator("tr", has_text="aten::bmm")).to_contain_text(
        "since v2.6.0bfloat16, float16"
    )
    used.get_by_role("link", name="aten::bmm").click()
    expect(page.locator("h1")).to_have_text("aten::bmm")


def test_a_step_of_which_less_than_the_threshold_is_left_is_not_held_against_an_upgrade(page, site):
    visit(page, site, "page=upgrade&a=2.4.1&q='cross_entropy'")
    assert "0 worse" in lines(page, ".answer")[0]


def test_the_overview_tells_of_slower_operators_that_no_model_feels(page, site):
    visit(page, site)
    assert lines(page, ".lead")[0].endswith("findings of slower operators, up to 3.6×.")
    assert lines(page, ".finding .name b")[:2] == ["aten::sort", "aten::exponential_"]


def test_the_findings_that_come_with_the_package_are_those_of_the_history():
    """If this fails, run scripts/generate findings."""
    assert recorded.FINDINGS.validate_json(recorded.PATH.read_bytes()) == recorded_findings()


def test_each_of_the_ten_largest_regressions_has_a_script():
    assert sorted(map(claim, SCRIPTS)) == sorted(largest_lasting(10))


def test_a_clone_carries_less_than_15_mb_of_history():
    files = [path for machine in MACHINES for path in (ROOT / "results" / machine).iterdir()]
    files += [ROOT / "results" / "benchmarks.json", *(ROOT / "html" / "torchpace").iterdir()]
    assert sum(path.stat().st_size for path in files) < 15e6


@pytest.mark.parametrize(
    ("old", "new", "known"),
    [
        ("2.6.0+cpu", "2.7.0+cpu", True),
        ("2.1.0", "2.16.0", True),
        ("2.7.0", "2.8.0", False),
        ("2.5.0", "2.6.0", False),
        ("2.7.0", "2.6.0", False),
        (None, "2.7.0", False),
    ],
)
def test_a_slower_operator_gets_its_finding_if_that_lies_between_the_releases(old, new, known):
    case = stories._explained()
    case.operators[0].name = "aten::exponential_"
    case.recorded = recorded.recorded_for(case.operators, old, new)
    texts = [text for text in remarks(case) if "recorded history" in text]
    largest = ["torch 2.7.0 than in 2.6.0, on AMD EPYC" in text for text in texts[:1]]
    assert any(largest) == known and len(texts) <= 2
