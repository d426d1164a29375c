"""The environments that a config describes, under the names that asv gives them."""

import os
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field

from asv import environment

from .._util.errors import TorchpaceError
from ..config import CONDA_TYPES, ENVIRONMENT_TYPE, Config
from ..config.secrets import masked_environment
from .benchmark_variables import identity_variables
from .interpreters import Interpreter

Tagged = dict[tuple[str, str], str]
"""From `build` or `nobuild` and a variable's name to its value."""


@dataclass(frozen=True)
class MatrixEntry:
    """One of the environments that asv's `pythons` and `matrix` describe, or an existing one."""

    name: str
    python: str
    requirements: Mapping[str, str]
    variables: Mapping[str, str]
    build_variables: Mapping[str, str] = field(default_factory=dict)
    interpreter: Interpreter | None = None


def matrix_entries(config: Config) -> list[MatrixEntry]:
    """The environments of any config, for torchpace's own commands, which build them all alike."""
    # Only where the packages come from the same place may results join asv's own series.
    tool = config.environment_type
    named = tool if tool in ("virtualenv", "uv", *CONDA_TYPES) else ENVIRONMENT_TYPE
    matrix = environment.iter_matrix(tool or "virtualenv", config.pythons, deepcopy(config))
    entries = [matrix_entry(config, named, *environment._parse_matrix_entries(v)) for v in matrix]
    if not entries:
        raise TorchpaceError('asv.conf.json leaves no environment. Check "pythons" and "exclude".')
    return entries


def matrix_entry(
    config: Config, tool: str, python: str, requirements: Mapping[str, str], tagged: Tagged
) -> MatrixEntry:
    tagged = with_identity(config, tagged)
    name = environment.get_env_name(tool, python, requirements, tagged)
    name = masked_environment(name, requirements, environment._untag_env_vars(tagged))
    variables = (environment._untag_env_vars(tagged, build) for build in (False, True))
    return MatrixEntry(name, str(python), requirements, *variables)


def existing_entry(config: Config, interpreter: Interpreter) -> MatrixEntry:
    """As in asv, the matrix doesn't apply, and the interpreter's path stands for its Python."""
    python, tagged = str(interpreter.python), with_identity(config, {})
    name = environment.get_env_name("existing", python.replace(os.sep, "_"), {}, tagged)
    variables = environment._untag_env_vars(tagged)
    return MatrixEntry(masked_environment(name, variables), python, {}, variables, {}, interpreter)


def with_identity(config: Config, tagged: Tagged) -> Tagged:
    identity = identity_variables(config.settings)
    return {**{("nobuild", name): value for name, value in identity.items()}, **tagged}
