"""What the plugin takes from asv beyond its documented hooks. Run these first for a new asv."""

import inspect
import pkgutil

import pytest
from asv.commands import make_argparser

from torchpace.plugin.asv_commands import PAIRED

CALLED = {
    "commands.compare:_is_result_better": "a b a_ss b_ss factor use_stats",
    "commands.run:Run.format_durations": "durations num_durations",
    "environment:get_env_name": "tool_name python requirements tagged_env_vars build",
    "environment:get_environments": "conf env_specifiers verbose",
    "repo:Repo.filter_date_period": "self commits period old_commits",
    "repo:Repo.get_new_branch_commits": "self branches existing",
    "results:get_existing_hashes": "results",
    "results:iter_results_for_machine_and_hash": "results machine_name commit",
    "util:pick_n": "items n",
}
REPLACED = {
    "benchmarks": "Benchmarks.discover Benchmarks.save",
    "commands.compare": "Compare.print_table",
    "commands.find": "Machine Results run_benchmarks",
    "commands.publish": "Benchmarks Publish.run",
    "commands.run": "Machine Results iter_results_for_machine_and_hash run_benchmarks "
    "skip_benchmarks",
    "plugins.github": "GithubPages.run Publish.run",
    "console": "log._message",
    "environment": "get_env_name",
    "results": "Results",
    "runner": "log_benchmark_result run_benchmark",
}
MEASURING = "env_spec launch_method machine parallel python show_stderr"
BENCH = "append_samples attribute bench interleave_rounds quick record_samples"
TABLE = "factor only_changed sort split use_stats"
OPTIONS = {
    "run": f"{MEASURING} {BENCH} date_period dry_run durations no_pull profile range "
    "set_commit_hash skip_existing skip_existing_commits skip_existing_failed "
    "skip_existing_successful steps",
    "compare": f"{TABLE} env_spec machine python revision1 revision2",
    "continuous": f"{MEASURING.replace('parallel', '')} {BENCH} {TABLE} base branch",
    "find": f"{MEASURING} bench invert range skip_save",
}


@pytest.mark.parametrize("name", CALLED)
def test_a_function_that_the_paired_commands_call_has_its_parameters(name):
    found = inspect.signature(pkgutil.resolve_name(f"asv.{name}")).parameters
    assert list(found) == CALLED[name].split()


@pytest.mark.parametrize("module", REPLACED)
def test_what_the_plugin_replaces_is_where_asv_looks_it_up(module):
    for name in REPLACED[module].split():
        assert callable(pkgutil.resolve_name(f"asv.{module}:{name}"))


@pytest.mark.parametrize("command", OPTIONS)
def test_a_paired_command_has_no_option_that_the_plugin_would_ignore(command):
    """Honour a new one, or have it raise NotPaired."""
    parser = make_argparser()[1].choices[command]
    options = {action.dest for action in parser._actions} - {"help", "verbose", "config", "version"}
    assert options == set(OPTIONS[command].split())
    owner = parser.get_default("func").__self__
    assert owner.__name__ in PAIRED and "run_from_conf_args" in vars(owner)
