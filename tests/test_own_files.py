"""A command deletes or replaces only files that torchpace wrote."""

import json
import os
import shutil
import subprocess
import sys
from functools import partial

import pytest
from projects import ROOT

from torchpace._util.errors import TorchpaceError
from torchpace._util.text import digest
from torchpace.causes.reproducer import script
from torchpace.cli.output_files import output_folder, output_path, write_report
from torchpace.cluster.archives import pack_suite, unpack
from torchpace.dashboard.site import LIST, SCRATCH, staged
from torchpace.engine.journal import Journal
from torchpace.envs.cache import Cache
from torchpace.history.asv_files import save_suite
from torchpace.report.compare_document import compare_document, flame_graph_document
from torchpace.report.html import to_page
from torchpace.report.junit import to_junit
from torchpace.report.markdown import to_markdown
from torchpace.stats.bisection import BisectReport
from torchpace.stats.comparison import Report
from torchpace.stats.standings import Ranking

pytestmark = pytest.mark.in_process

PAGE = '<link href="torchpace/icon.svg?01234567">'
FIRST = {"index.html": PAGE, "index.json": "1", "graphs/a/old.json": "1", "graphs/b/x.json": "1"}
SECOND = {"index.html": PAGE, "index.json": "2", "graphs/b/x.json": "2", "graphs/new.json": "2"}
OWN = {"CNAME": "me", ".git/HEAD": "me", "graphs/loss.json": "[]", "torchpace/notes.txt": "me"}


@pytest.fixture(autouse=True)
def _no_digests_yet(request, monkeypatch, tmp_path_factory):
    if "home" not in request.fixturenames:
        monkeypatch.setenv("TORCHPACE_CACHE", str(tmp_path_factory.mktemp("cache")))


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name != LIST)
    return {str(path.relative_to(folder)): path.read_text(errors="replace") for path in paths}


def publish(site, files, keep=()):
    with staged(site, keep) as new:
        fill(new, files)


def test_publishing_removes_its_stale_files_and_keeps_the_users(tmp_path):
    fill(site := tmp_path / "html", OWN)
    publish(site, FIRST)
    publish(site, SECOND)
    assert files_in(site) == OWN | SECOND
    assert not (site / "graphs" / "a").exists()
    assert list(tmp_path.iterdir()) == [site]


@pytest.mark.parametrize("name", ["index.html", "index.json", "graphs/b/x.json", "graphs"])
def test_a_users_file_where_the_site_needs_one_is_refused(tmp_path, name):
    fill(site := tmp_path / "html", {name: "{}"})
    with pytest.raises(TorchpaceError, match=f"would replace {name} in"):
        publish(site, FIRST)
    assert files_in(site) == {name: "{}"}


@pytest.mark.parametrize("name", ["index.html", "graphs/b/x.json"])
def test_a_published_file_that_the_user_has_replaced_is_the_users(tmp_path, name):
    publish(site := tmp_path / "html", FIRST)
    fill(site, {name: "mine"})
    with pytest.raises(TorchpaceError, match=name):
        publish(site, SECOND)
    assert files_in(site) == FIRST | {name: "mine"}


def test_an_edited_page_is_the_users_and_one_of_another_publication_is_not(tmp_path):
    page = f'<link href="torchpace/icon.svg?{digest("icon", length=8)}">'
    publish(site := tmp_path / "html", {"index.html": page, "torchpace/icon.svg": "icon"})
    fill(site, {"index.html": f"{page}\n<p>Mine"})
    with pytest.raises(TorchpaceError, match=r"index\.html"):
        publish(site, {"index.html": page})
    fill(site, {"index.html": PAGE})  # as `git restore` does
    publish(site, {"index.html": page})
    assert files_in(site) == {"index.html": page}


def test_what_a_killed_publish_leaves_is_removed_by_the_next(tmp_path):
    code = f"""if True:
        import os, pathlib
        from torchpace._util.files import TemporaryFolder
        folder = TemporaryFolder(pathlib.Path.cwd(), {SCRATCH!r})
        os.kill(os.getpid(), 9)
    """
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path)
    assert list(tmp_path.iterdir())
    publish(site := tmp_path / "html", FIRST)
    assert list(tmp_path.iterdir()) == [site]


def test_the_site_may_be_a_link_but_is_not_written_through_one_inside_it(tmp_path):
    fill(real := tmp_path / "real", OWN)
    (site := tmp_path / "html").symlink_to(real)
    publish(site, FIRST)
    assert site.is_symlink() and files_in(real) == OWN | FIRST
    (real / "graphs" / "b").rename(elsewhere := tmp_path / "elsewhere")
    (real / "graphs" / "b").symlink_to(elsewhere)
    with pytest.raises(TorchpaceError, match="graphs/b in"):
        publish(site, SECOND)
    assert files_in(elsewhere) == {"x.json": "1"}


def test_the_site_needs_a_folder_that_holds_no_results(tmp_path):
    fill(tmp_path, {"results/box/machine.json": "{}", "file": "me"})
    for name in (".", "results", "results/box", "file"):
        with pytest.raises(TorchpaceError, match='Change "html_dir"'):
            publish(tmp_path / name, FIRST, [tmp_path / "results/box/machine.json"])


@pytest.mark.parametrize("moves", range(len(SECOND)))
def test_an_interrupted_publish_is_mended_by_the_next(tmp_path, monkeypatch, moves):
    fill(site := tmp_path / "html", OWN)
    publish(site, FIRST)
    left = iter(range(moves))

    def move(source, target):
        if next(left, None) is None:
            raise KeyboardInterrupt
        source.replace(target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shutil, "move", move)
        publish(site, SECOND)
    publish(site, third := {"index.html": PAGE, "index.json": "3"})
    assert files_in(site) == OWN | third


def test_the_front_page_that_a_clone_comes_with_is_replaced(tmp_path):
    tracked = subprocess.check_output(["git", "ls-files"], cwd=ROOT / "html", text=True).split()
    fill(site := tmp_path / "html", {name: (ROOT / "html" / name).read_text() for name in tracked})
    publish(site, FIRST)
    assert files_in(site) == FIRST


def test_a_site_without_a_list_is_published_again_without_its_stale_files(project):
    site, plugins = project.path / "html", project.config["plugins"]
    project.asv("run")
    project.git("branch", "old")
    project.torchpace("publish")
    fresh = files_in(site).keys()
    for own_plugins in (plugins, None):
        project.configure(branches=["main", "old"], plugins=own_plugins)
        project.asv("publish")
        (site / LIST).unlink(missing_ok=True)
        assert list(site.rglob("branch-old"))
        fill(site, OWN)
        project.configure(branches=["main"], plugins=plugins)
        project.asv("publish")
        left = files_in(site)
        assert OWN.items() <= left.items()
        assert left.keys() - OWN.keys() == fresh


def test_gh_pages_keeps_the_files_of_the_branch_and_takes_none_of_the_users(project, tmp_path):
    project.asv("run")
    project.git("worktree", "add", "--quiet", "--detach", str(pages := tmp_path / "pages"))
    for words in ("checkout --quiet --orphan gh-pages", "rm --quiet -rf ."):
        project.git("-C", pages, *words.split())
    fill(pages, {"about.html": "me"})
    for words in ("add .", "commit --quiet -m about"):
        project.git("-C", pages, *words.split())
    assert "is checked out" in project.asv("gh-pages", "--no-push", code=1).text
    project.git("worktree", "remove", str(pages))
    fill(project.path / "html", OWN)
    project.asv("gh-pages", "--no-push")
    names = set(project.git("ls-tree", "-r", "--name-only", "gh-pages").splitlines())
    assert {"about.html", "index.html"} <= names and names & OWN.keys() == {"CNAME"}
    assert OWN.items() <= files_in(project.path / "html").items()


def test_export_replaces_an_export_and_nothing_else(project):
    project.asv("run")
    for name in ("rows.csv", "rows.jsonl"):
        project.torchpace("export", name)
        assert output_path(shutil.copy(project.path / name, project.path / "copy"))
    edited = (project.path / "rows.csv").read_bytes().replace(b"\r\n", b",mine\r\n")
    for name in ("rows.csv", "copy"):
        (project.path / name).write_bytes(edited)
        with pytest.raises(TorchpaceError, match="is not a report"):
            output_path(project.path / name)
    before = files_in(project.path / "results")
    done = project.torchpace("export", "results/benchmarks.json", "--format=jsonl", code=2)
    assert "is not a report or an export" in done.text
    assert files_in(project.path / "results") == before


@pytest.mark.parametrize(
    "text",
    [
        "import torch\n",
        '{\n  "version": 1\n}\n',
        "### Notes\nThreshold 50%",
        "<!doctype html><p>",
        "a,b\n1,2\n",
    ],
)
def test_a_named_output_that_holds_something_else_is_refused(tmp_path, text):
    fill(tmp_path, {"mine": text, "suite.time_a/report.md": text})
    (tmp_path / "link").symlink_to("mine")
    for name in ("mine", "link"):
        with pytest.raises(TorchpaceError, match="is not a report"):
            output_path(tmp_path / name)
    with pytest.raises(TorchpaceError, match=r"report\.md exists"):
        output_folder(tmp_path, "*.*/report.md")


def test_each_kind_of_report_may_be_written_again(tmp_path):
    report = Report.model_validate_json(next((ROOT / "results").glob("*/*.explained")).read_bytes())
    ends = {"before": report.before, "after": report.after, "cases": []}
    reports = [report, Ranking(**ends), BisectReport(**ends, culprits=[], broken={})]
    texts = [form(compare_document(report)) for form in (to_markdown, to_page)]
    texts += [to_junit(report), to_page(flame_graph_document(report))]
    texts.append(script({"name": "add", "overload": "Tensor", "arguments": {}}, "cpu", 1))
    for content in ("", *reports, *texts):
        write_report(path := tmp_path / "report", content)
        assert output_path(path) == path
        assert output_path(shutil.copy(path, tmp_path / "without a digest"))
        path.write_text(f"{path.read_text()}mine")
        with pytest.raises(TorchpaceError, match="as torchpace wrote it"):
            output_path(path)


def test_a_stream_that_leads_to_a_file_is_added_to(tmp_path):
    fill(tmp_path, {"log": "earlier\n"})
    with (tmp_path / "log").open("a") as log:
        write_report(output_path(tmp_path / f"/dev/fd/{log.fileno()}"), "report\n")
    assert files_in(tmp_path) == {"log": "earlier\nreport\n"}


def test_a_users_benchmarks_json_is_not_taken_for_the_suite(tmp_path):
    for suite in ({}, {"a": {"param_names": []}}, {}):
        save_suite(tmp_path, suite)
    fill(tmp_path, own := {"benchmarks.json": json.dumps({"version": 2, "mmlu": 0.7})})
    with pytest.raises(TorchpaceError, match="is not asv's"):
        save_suite(tmp_path, {})
    assert files_in(tmp_path) == own


def test_a_cache_among_a_users_files_clears_away_only_its_own(tmp_path):
    own = {f"{folder}/2020/notes": "me" for folder in ("environments", "journals", "archives")}
    own |= {"size": "me", "size.lock": "me"}
    stale = {f"{folder}/{'a' * 24}/entry": "" for folder in ("journals", "archives")}
    fill(cache := tmp_path / "cache", own | stale)
    for folder in cache.glob("*/*"):
        os.utime(folder, (0, 0))
    for key in ("evicted", "kept"):
        build = partial(fill, files={"data": "x" * 10_000})
        Cache(cache, 1).obtain(key, build, lambda entry: None).close()
    Journal(cache, "inputs", [])
    fill(tmp_path / "suite", {"a.py": ""})
    unpack(pack_suite(tmp_path / "suite"), cache / "archives")
    left = files_in(cache)
    assert own.items() <= left.items()
    assert not left.keys() & {*stale, "environments/evicted/data"}
