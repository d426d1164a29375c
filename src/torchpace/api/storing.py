"""The results folder of a project, in one of its environments."""

from functools import cache

from ..envs.matrix import MatrixEntry
from ..measure.executor import Machine
from ..project.project import Project
from ..store.asv_format import masked_header
from ..store.renaming import rename_files_with_secrets
from ..store.result_store import ResultStore


def open_store(project: Project, entry: MatrixEntry) -> ResultStore:
    rename_files_with_secrets(project.config.results_dir)
    date_of = cache(project.repo.date)

    def header(machine: Machine, commit: str) -> dict[str, object]:
        described = {
            "commit_hash": commit,
            "env_name": entry.name,
            "date": date_of(commit),
            "params": {**machine, "python": entry.python, **entry.requirements},
            "python": entry.python,
            "requirements": dict(entry.requirements),
            "env_vars": dict(entry.variables),
        }
        return masked_header(described)

    return ResultStore(project.config.results_dir, project.executor.machines(), header)
