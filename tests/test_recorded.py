"""The history that the repository ships: it still opens, and the shipped page is made from it."""

import filecmp
import re
import shutil
from itertools import product

import pytest
import stories
from playwright.sync_api import expect
from projects import ROOT, Project
from visits import PAGES, lines, visit, walk

from scripts.figures.reproductions import SCRIPTS, claim
from scripts.generators.findings import largest_lasting, recorded_findings
from torchpace.causes import recorded
from torchpace.dashboard.pages import STATIC
from torchpace.history.case_history import INEXACT
from torchpace.report.wording import remarks

pytestmark = pytest.mark.xdist_group("browser")

MACHINES = NEWEST, SWEPT, ZEN5 = "epyc-zen3-2core", "epyc-2core", "epyc-zen5-2core"
"""A user's own machines may stand beside them. The page opens on the first."""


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


def test_the_site_opens_on_the_newest_record_with_its_known_changes(page, site):
    visit(page, site)
    expect(page.locator("footer")).to_contain_text(f"Measured on {NEWEST}")
    expect(page.locator("footer")).to_contain_text("Nothing was run on cuda")
    assert set(lines(page, ".name b")[:2]) == {"multinomial, forward", "dropout, forward"}
    row = page.locator(".change", has_text="aten::exponential_").first
    expect(row.locator(".tags")).to_contain_text("in v2.7.0✓ confirmed")
    row.locator("summary").click()
    link = page.get_by_role("link", name="Upstream changes, v2.6.0 to v2.7.0")
    assert link.get_attribute("href").startswith("https://github.com/pytorch/pytorch/compare/")


@pytest.mark.parametrize("machine", MACHINES)
def test_a_step_has_one_verdict_and_ratio_wherever_it_is_shown(page, workspace, machine):
    assert walk(page, workspace, machine, ("v2.6.0", "v2.7.0")) >= 599


def test_the_newest_record_has_few_unsure_steps_and_a_cause_for_each_slower_call(page, site):
    visit(page, site)
    steps = page.evaluate("""() => {
        const { track, line } = scopeOf({});
        return track.cases.flatMap((one) => line.revisions.slice(1)
            .filter((at) => hasValue(one, at) && hasValue(one, at - 1))
            .map((at) => compared(track, one, at - 1, at).verdict));
    }""")
    assert len(steps) > 1900 and 0 < steps.count("unsure") <= 0.02 * len(steps)
    visit(page, site, "show=worse&evidence=confirmed&q=.time_")
    page.locator("#section-cases button.more").click()
    assert len(lines(page, "#section-cases .cause")) == int(lines(page, "h2")[0].split()[0]) > 20


def test_a_check_that_changed_in_many_models_has_one_row_that_opens_into_the_others(page, site):
    visit(page, site, "show=worse&b=v2.2.2&q=resident")
    assert lines(page, "h2")[0].startswith("16 regressions")
    assert page.locator("#section-cases .change").count() == 1
    page.get_by_text("15 more checks like it, in the same step").click()
    page.locator(".alike button.more").click()
    names = lines(page, "#section-cases .name b")
    assert len(names) == len(set(names)) == 16


def test_checks_that_share_a_row_have_the_same_evidence(page, site):
    visit(page, site, "show=worse&a=v2.2.2&b=v2.4.1&q=resident")
    assert sorted(lines(page, ".change .tag:nth-child(2)")) == ["not confirmed", "✓ confirmed"]


@pytest.mark.parametrize(
    ("query", "least"),
    [("cudnn first_call_inference", "50.0 ms"), ("diffusion_unet threads", "15%")],
)
def test_a_check_that_moved_and_is_the_same_says_from_where_it_counts(page, site, query, least):
    visit(page, site, f"page=compare&a=v2.0.1&b=v2.2.2&q={query}")
    assert lines(page, "#section-others tbody td")[3].endswith(f"a change counts from {least}")


def test_the_band_of_memory_is_about_as_narrow_as_its_interval_against_the_first(page, site):
    name = "fields.Fields.resident_built_inference('dlrm', 'cpu', 'eager', 'small', 'fp32')"
    visit(page, site, f"page=case&case={name}")
    value, low, high = map(int, re.findall(r"(\d+) MB", lines(page, "figcaption")[0]))
    assert 0.97 * value < low <= value <= high < 1.03 * value


def test_a_search_for_leaks_finds_the_checks_of_growth(page, site):
    visit(page, site, "page=compare&q=leak")
    assert "Of 93 cases: 93 the same" in lines(page, ".answer")[0]


@pytest.mark.parametrize("choices", ["", "&a=v2.7.0", "&pass=backward"])
@pytest.mark.parametrize("name", ["aten::sort", "aten::bmm", "functional.dropout"])
def test_an_operators_page_has_the_findings_that_its_row_counts(page, site, name, choices):
    visit(page, site, f"page=history&q={name}{choices}")
    link = page.locator("#section-operators").get_by_role("link", name=name, exact=True)
    count = int(link.locator("xpath=ancestor::tr/td[3]").inner_text() or 0)
    link.click()
    expect(page.locator("h1")).to_have_text(name)
    page.evaluate("document.querySelector('#section-findings button.more:not([hidden])')?.click()")
    assert page.locator(".finding").count() == count
    assert (name, choices) != ("aten::sort", "") or count == 13
    assert choices != "&a=v2.7.0" or not any("v2.2.2" in tags for tags in lines(page, ".tags"))


def test_the_newest_record_has_a_sweep_and_leads_to_the_longer_one(page, site):
    visit(page, site)
    assert lines(page, ".finding .name b")[:2] == ["aten::sort", "aten::bernoulli_"]
    page.get_by_role("link", name=f"{SWEPT} has 16 operator sweeps").click()
    expect(page.locator("footer")).to_contain_text(f"Measured on {SWEPT}")


def test_each_machine_has_its_own_verdict_on_a_release(page, site):
    """Computing bf16 in fp32 is slower only on a CPU with bf16 instructions."""
    for machine, verdict in ((NEWEST, "faster"), (SWEPT, "faster"), (ZEN5, "slower")):
        visit(page, site, f"page=changes&show=all&q=sdpa_math&at=2.5.0&machine={machine}")
        assert lines(page, ".amount b")[0].endswith(verdict)


def test_a_change_is_not_pinned_on_a_release_whose_parent_was_not_measured(page, site):
    visit(page, site, "q='softmax'")
    assert lines(page, ".tag")[0] == "between v2.7.0 and v2.9.1"
    page.locator("main summary").first.click()
    expect(page.locator(".command").last).to_contain_text("torchpace bisect v2.7.0 v2.9.1")


def test_earlier_changes_hold_their_second_measurement_or_are_not_confirmed(page, site):
    visit(page, site, f"machine={ZEN5}&page=changes&at=2.2.2&q='softmax'")
    low, high = map(float, lines(page, ".amount small")[0].split(" to "))
    assert low < 8.4 and high > 11.3
    visit(page, site, f"machine={ZEN5}&page=changes&at=2.5.0&q='layer_norm' backward")
    assert lines(page, ".tag")[1] == "not confirmed"
    visit(page, site, f"machine={ZEN5}&show=better&q='softmax'")
    assert any("and back since" in tags for tags in lines(page, ".tags"))


def test_memory_that_is_known_to_be_too_low_is_shown_as_a_bound(page, site, workspace):
    visit(page, site, f"machine={SWEPT}&page=compare&model=transformer&a=v2.4.1")
    (row,) = (row for row in lines(page, "tbody tr") if "memory of" in row)
    assert "over 65.5 kB" in row and "exact" not in row and "unsure" in row
    visit(page, site, "page=compare&model=transformer&a=v2.4.1")
    (row,) = (row for row in lines(page, "tbody tr") if "memory of" in row)
    assert " MB" in row and "over" not in row
    assert ">65.5k" in workspace.asv("compare", "v2.4.1", "v2.9.1", "-m", SWEPT).out


def test_a_count_that_is_known_to_be_inexact_is_not_shown_as_exact(page, site, workspace):
    for machine, value in ((ZEN5, f"about 577 operators {INEXACT}"), (NEWEST, "566 operators")):
        visit(page, site, f"machine={machine}&page=compare&q=transformer track_operators&a=v2.2.2")
        assert lines(page, "tbody td")[1:3] == [value, "566 operators"]
    assert "~577" in workspace.asv("compare", "v2.2.2", "v2.4.1", "-m", ZEN5).out


def test_the_lstms_eager_forms_are_ranked_with_its_modes_and_all_have_a_first_call(page, site):
    visit(page, site, "page=modes&pass=inference")
    assert "not run" not in lines(page, "main")[0] and "Not paired" not in lines(page, "main")[0]
    rows = page.locator(".modes", has_text="cudnn").locator("tbody tr").all_inner_texts()
    assert len(rows) == 5 and rows[0].startswith("cudnn eager ★")
    visit(page, site, f"machine={ZEN5}&page=modes&pass=forward")
    assert lines(page, ".modes tbody tr")[0].startswith("cudnn eager ≈ may be fastest")
    visit(page, site, f"machine={SWEPT}&page=modes&at=v2.13.0")
    assert lines(page, ".empty") == ["v2.13.0 has no modes to compare, so this is v2.12.1."]
    page.get_by_role("link", name=f"{NEWEST} has 4 paired rankings").click()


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
    table = workspace.asv("compare", "v2.4.1", "v2.5.0", "--factor", factor, "-m", SWEPT).out
    assert re.findall(r"^\| ([-+!*x]) .*?\('(\w+)'", table, re.MULTILINE) == marked


def test_a_release_has_one_value_wherever_it_is_shown(page, site):
    visit(page, site, "page=changes&q=multinomial&at=2.7.0")
    page.locator(".change > summary").first.click()
    value = re.search(r"to ([\d.]+ ms) in v2.7.0", page.locator(".body p").first.inner_text())[1]
    expect(page.locator("figcaption")).to_contain_text(f"v2.7.0 {value}")
    for other in ("v2.6.0", "v2.0.1"):
        visit(page, site, f"page=compare&q=multinomial&a={other}&b=2.7.0")
        assert lines(page, "tbody td")[2] == value


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("bernoulli", ["dropout, forward", "aten::bernoulli_"]),
        ("F.dropout", ["dropout, forward", "transformer, train step", "aten::bernoulli_"]),
        ("nn.GELU", ["gelu, forward", "aten::gelu"]),
        ("nn.BatchNorm2d", ["batch_norm, forward", "aten::native_batch_norm"]),
        ("torch.sort", ["aten::sort"]),
        ("F.scaled_dot_product_attention", ["sdpa_math, forward"]),
        ("torch.optim.AdamW", ["gpt2-adamw-loop"]),
        ("scripted", ["jit, backward"]),
    ],
)
def test_the_search_finds_cases_and_operators_as_people_write_them(page, site, query, found):
    visit(page, site, f"machine={SWEPT}&q={query}")
    assert [text for text in found if text not in lines(page, "#found")[0]] == []


def test_the_search_finds_every_operator_that_a_model_uses_and_points_to_other_machines(page, site):
    visit(page, site, f"machine={ZEN5}&q=torch.unique")
    assert f"Operators on {NEWEST}" in lines(page, "#found")[0]
    missed = """machine => {
        const used = new Set(Object.values(scopeOf({ machine }).swept.uses).flatMap(Object.keys));
        const finds = (q) => scopeOf({ machine, q }).search.operators().includes(q);
        return [used.size, [...used].filter((name) => !finds(name))];
    }"""
    assert page.evaluate(missed, SWEPT) == [90, []]


def test_a_search_gives_a_finding_the_ratio_of_the_cases_that_match(page, site):
    visit(page, site, f"machine={SWEPT}&page=upgrade&a=2.6.0&q=dropout")
    assert "kron" not in lines(page, "main")[0]
    assert lines(page, "#section-slower .name b")[0] == "aten::bernoulli_"
    assert lines(page, "#section-own code")[0].startswith("torchpace compare --torch 2.6.0 2.16.0")


def test_a_finding_leads_to_the_models_that_use_its_operator_and_back(page, site):
    visit(page, site, f"machine={SWEPT}&page=operator&operator=aten::bmm")
    page.locator("main table").last.get_by_role("link").first.click()
    used = page.locator("#section-operators")
    for more in used.locator("button.more:visible").all():
        more.click()
    expect(used.locator("tr", has_text="aten::bmm")).to_contain_text("v2.6.0bfloat16, float16")
    used.get_by_role("link", name="aten::bmm").click()
    expect(page.locator("h1")).to_have_text("aten::bmm")


def test_counts_have_the_sweep_in_them_and_lead_to_as_many_findings(page, site):
    visit(page, site, f"machine={SWEPT}")
    assert "43 findings of slower operators, up to 3.6×" in lines(page, ".answer")[0]
    assert lines(page, ".finding .name b")[:2] == ["aten::sort", "aten::exponential_"]
    visit(page, site, f"machine={SWEPT}&page=revisions")
    page.get_by_role("link", name="43 worse and 53 better").click()
    expect(page.locator("#section-findings h2")).to_contain_text("96 changes")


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
