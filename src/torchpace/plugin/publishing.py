"""`asv publish` and `gh-pages`: only what was measured, with conclusions, and never half a site."""

import copy
import gc
import multiprocessing
import shutil
import signal
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import product
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import asv.commands.publish
import asv.plugins.github
from asv.benchmarks import Benchmarks
from asv.commands.publish import Publish
from asv.console import log
from asv.graph import Graph
from asv.plugins.github import GithubPages
from asv.publishing import OutputPublisher
from asv.repo import get_repo
from asv.util import ProcessError

from .._util.errors import TorchpaceError
from .._util.files import TemporaryFolder
from .._util.lifetime import die_with_parent
from .._util.masking import masked
from ..dashboard.machine_data import Breaks
from ..dashboard.outline import Outline, outline_of
from ..dashboard.pages import Dashboard, relative_file
from ..dashboard.site import copy_site, staged
from ..history.asv_files import Damaged, Params, read_results, result_paths
from ..history.reading import MachineHistory, read_histories
from ..history.side_files import StoredSweep
from ..protocol.cases import cases_of
from ..vcs.git import GitRepo, checkout_root, git
from .asv_project import Repository, config_of

PAGES_BRANCH = "refs/heads/gh-pages"

_publish = Publish.run
_commit_pages = GithubPages.run


def install() -> None:
    Publish.run = staticmethod(publish)
    asv.commands.publish.Benchmarks = _MeasuredBenchmarks
    GithubPages.run = staticmethod(_update_branch)
    asv.plugins.github.Publish = SimpleNamespace(run=lambda conf: None)  # it is published by then


@contextmanager
def _without_collecting() -> Iterator[None]:
    """A long history is millions of objects with no cycles, which the collector walks in vain."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


@_without_collecting()
def publish(conf: Any, range_spec: Any = None, pull: bool = True) -> None:
    results_dir = Path(conf.results_dir)
    if not (any(result_paths(results_dir)) or StoredSweep.paths(results_dir)):
        raise TorchpaceError(f"There are no results in {results_dir}/. Run `asv run` first.")
    keep = [Path(), Path(conf.benchmark_dir), results_dir, *results_dir.glob("*/machine.json")]
    repo = get_repo(conf)
    if pull:
        repo.pull()
    with (
        staged(Path(conf.html_dir), keep) as site,
        ProcessPoolExecutor(1, multiprocessing.get_context("fork"), _die_quietly) as process,
    ):
        graphs = process.submit(_publish_graphs, conf, site, range_spec)
        machines = read_histories(results_dir)
        outline = _outline(conf, repo, machines, range_spec)
        relative = site.with_name("relative.json")  # asv wants the site's folder to itself
        with relative_file(relative) as add_series:
            dashboard = Dashboard(config_of(conf), machines, outline, add_series)
        try:
            breaks = graphs.result()
        except BrokenProcessPool:
            raise TorchpaceError(
                "asv's process was killed. It may have run out of memory."
            ) from None
        dashboard.write(site, breaks)
        relative.rename(site / relative.name)


def _update_branch(conf: Any, no_push: bool, rewrite: bool) -> None:
    """`asv gh-pages` commits all that is in the site's folder, and then deletes its `.git`.

    So it is given a folder of its own: the branch as it is, with the new site in place of the old.
    """
    repo, site = GitRepo(checkout_root(Path())), conf.html_dir
    if f"branch {PAGES_BRANCH}\n" in git(repo.path, "worktree", "list", "--porcelain"):
        raise TorchpaceError(
            "The branch gh-pages is checked out, so asv can't update it. Run `asv publish -o "
            "FOLDER` on that checkout, and commit and push there."
        )
    publish(conf)
    with TemporaryFolder() as scratch:
        folder = Path(scratch, "gh-pages").resolve()
        if commit := repo.find(PAGES_BRANCH):
            repo.check_out(commit, folder)
            shutil.rmtree(folder / ".git")
        copy_site(Path(site), folder, "the branch gh-pages")
        if (domain := Path(site, "CNAME")).is_file() and not (folder / domain.name).exists():
            shutil.copy(domain, folder)
        conf = copy.copy(conf)
        conf.html_dir = str(folder)
        _commit_pages(conf, no_push=no_push, rewrite=rewrite)


def _die_quietly() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    die_with_parent(signal.SIGKILL)


def _publish_graphs(conf: Any, site: Path, range_spec: Any) -> Breaks:
    """In a process of its own, with its own copy of `conf`."""
    Graph.get_data = cache(Graph.get_data)  # asv fills a graph, and then averages it three times
    conf.html_dir = str(site)
    conf.project_url, conf.show_commit_url = masked((conf.project_url, conf.show_commit_url))
    try:
        _publish(conf, range_spec=range_spec, pull=False)
    except ProcessError as error:  # which can't be unpickled
        raise TorchpaceError(str(error)) from None
    finally:
        log.flush()
    return _Breaks.found


def _outline(conf: Any, repo: Any, machines: Sequence[MachineHistory], range_spec: Any) -> Outline:
    dates = {commit: date for machine in machines for commit, date in machine.dates.items()}
    if range_spec is not None:
        listed = isinstance(range_spec, list)
        wanted = set(range_spec if listed else repo.get_hashes_from_range(range_spec))
        dates = {commit: date for commit, date in dates.items() if commit in wanted}
    numbers = repo.get_revisions(dates)
    return outline_of(
        {commit: dates[commit] for commit in sorted(numbers, key=numbers.get)},
        {commit: tag for tag, commit in repo.get_tags().items()},
        {repo.get_branch_name(name): set(repo.get_branch_commits(name)) for name in conf.branches},
        repo.history if isinstance(repo, Repository) else None,
    )


class _Breaks(OutputPublisher):
    """Hands on what asv's step detection found, which is most of the work of publishing."""

    name, button_label, description = "torchpace", "Overview", "What changed, where and why"
    found: dict[tuple[str, str], set[str]] = defaultdict(set)

    @classmethod
    def publish(cls, conf: Any, repo: Any, benchmarks: Any, graphs: Any, revisions: Any) -> None:
        commits = {number: commit for commit, number in revisions.items()}
        for _, graph in graphs:
            if "summary" not in graph.params:
                steps = [graph.get_steps()] if graph.scalar_series else graph.get_steps()
                cases = cases_of(benchmarks[graph.benchmark_name])
                for case, levels in zip(cases, steps, strict=False):
                    starts = (commits[level[0]] for level in levels[1:])
                    cls.found[graph.params["machine"], case.name].update(starts)


class _MeasuredBenchmarks:
    @staticmethod
    def load(conf: Any) -> Any:
        """The suite, with only those parameter values for which some result has a case."""
        suite = masked(dict(Benchmarks.load(conf)))
        measured: dict[str, set[Params]] = {name: set() for name in suite}
        for path in result_paths(Path(conf.results_dir)):
            if all(measured[n].issuperset(product(*one["params"])) for n, one in suite.items()):
                break
            try:
                rows = read_results(path).rows
            except Damaged:
                continue  # asv names it when it gets there
            for name in rows.keys() & suite.keys():
                measured[name].update(rows[name].current(suite[name].get("version")))
        narrowed = []
        for name, benchmark in suite.items():
            used = [set(values) for values in zip(*measured[name], strict=False)]
            axes = [
                [value for value in axis if value in wanted]
                for axis, wanted in zip(benchmark["params"], used, strict=False)
            ]
            if measured[name] and len(axes) == len(benchmark["params"]) and all(axes):
                narrowed.append({**benchmark, "params": axes})
        return Benchmarks(conf, narrowed)
