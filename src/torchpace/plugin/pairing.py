"""Whether one of asv's commands can use the engine, and the project that it then works on."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from asv.environment import get_environments
from asv.repo import get_repo

from .._util.errors import TorchpaceError
from ..config import CONDA_TYPES, ENVIRONMENT_TYPE
from ..envs.matrix import matrix_entry
from ..history.asv_files import save_machine, this_machine
from ..project.options import CommonOptions
from ..project.project import Chosen, Project
from .configs import config_of
from .repo import Repository

TOOLS = (ENVIRONMENT_TYPE, "virtualenv", "uv", *CONDA_TYPES)
"""The types of environment whose packages torchpace can install itself."""


class NotPaired(Exception):
    """The command has to run asv's own way. The reason, if there is one, is worth a line."""


class Setup:
    def __init__(self, conf: Any, args: Namespace, machine_file: str | None) -> None:
        """Raises NotPaired before it has changed anything."""
        for option in ("quick", "profile", "set_commit_hash"):
            if getattr(args, option, None):
                raise NotPaired(f"--{option.replace('_', '-')} can't be paired")
        attributes = dict(getattr(args, "attribute", None) or {})
        self.timeout: float | None = attributes.pop("timeout", None)
        if attributes:
            raise NotPaired(f"The attribute {next(iter(attributes))} can't be set for pairs")
        self.environments = list(get_environments(conf, args.env_spec))
        if other := [env.tool_name for env in self.environments if env.tool_name not in TOOLS]:
            raise NotPaired(f'Revisions can\'t take turns in an environment of type "{other[0]}"')
        if conf.dvcs != Repository.dvcs:
            raise NotPaired("Only the revisions of a git repository can be paired")
        if not self.environments:
            raise TorchpaceError('No environments selected. Check -E, "pythons" and "exclude".')

        self.config = config_of(conf)
        if args.launch_method:
            spawns = args.launch_method == "spawn"
            self.config = replace(self.config, launch_method="spawn" if spawns else "forkserver")
        self.machine = this_machine(args.machine, machine_file)
        save_machine(Path(conf.results_dir), self.machine)
        self.repo: Repository = get_repo(conf)
        if not getattr(args, "no_pull", False):
            self.repo.pull()

    def project(self, env: Any, bench: list[str] | None, threshold: float | None = None) -> Project:
        config = replace(self.config, environment_type=env.tool_name)
        described = env.tool_name, env.python, env.requirements, env._tagged_env_vars
        chosen = Chosen(config, matrix_entry(config, *described), self.machine, self.repo.history)
        options = CommonOptions(bench=bench, checks=False, threshold=threshold)
        return Project(options, given=chosen)
