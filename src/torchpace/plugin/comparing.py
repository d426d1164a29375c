"""asv's own table of two revisions, over the cases that were measured and no others."""

import itertools
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from asv.commands.compare import Compare
from asv.results import iter_results_for_machine_and_hash

from .._util.errors import TorchpaceError
from ..history.asv_files import read_programs
from ..history.stored_comparisons import is_hidden_from_asv
from ..protocol.cases import case_name
from ..protocol.versions import case_version
from .selection import selected_cases

Entry = tuple[Any, ...]
"""asv's name, params, values, stats, samples, version, machine and environment."""

_print_table = Compare.print_table


def install() -> None:
    Compare.print_table = staticmethod(_print_measured)


def _print_measured(conf: Any, hash_1: str, hash_2: str, **kwargs: Any) -> Any:
    selected, environments = selected_cases.get(conf), kwargs.get("env_names")
    for key, commit in (("resultset_1", hash_1), ("resultset_2", hash_2)):
        entries = kwargs.get(key) or _stored(conf, commit, kwargs["machine"], environments)
        kwargs[key] = list(_case_by_case(entries, selected))
        if not kwargs[key]:
            name = (kwargs["commit_names"].get(commit) or commit[:8]).removesuffix("^0")
            raise TorchpaceError(f"Nothing is measured for {name}. Run `asv run '{name}^!'`.")
    return _print_table(conf, hash_1, hash_2, **kwargs)


def _stored(conf: Any, commit: str, machine: str, envs: list[str] | None) -> Iterator[Entry]:
    """Without commands and tests, whose units asv doesn't know."""
    programs = read_programs(Path(conf.results_dir))
    for results in iter_results_for_machine_and_hash(conf.results_dir, machine, commit):
        if envs is None or results.env_name in envs:
            for name in itertools.filterfalse(
                is_hidden_from_asv, results.get_all_result_keys() - programs.keys()
            ):
                axes = results.get_result_params(name)
                getters = (
                    results.get_result_value,
                    results.get_result_stats,
                    results.get_result_samples,
                )
                columns = [get(name, axes) for get in getters]
                yield (
                    name,
                    axes,
                    *columns,
                    results.benchmark_version[name],
                    machine,
                    results.env_name,
                )


def _case_by_case(entries: Iterable[Entry], selected: set[str] | None) -> Iterator[Entry]:
    for name, axes, values, stats, samples, version, *origin in entries:
        for index, params in enumerate(itertools.product(*axes)):
            # Among a benchmark's parameters, NaN also stands for those that nobody selected.
            not_run = params and isinstance(values[index], float) and math.isnan(values[index])
            if not not_run and (selected is None or case_name(name, params) in selected):
                columns = [[column[index]] for column in (values, stats, samples)]
                yield name, [[p] for p in params], *columns, case_version(version, params), *origin
