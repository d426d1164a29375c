"""Keeping secrets out of asv's log and out of its names for environments."""

from collections.abc import Mapping
from typing import Any

from asv import environment
from asv.console import log

from .._util.masking import masked
from ..config.secrets import masked_environment
from ..envs.matrix import Tagged

_get_env_name = environment.get_env_name
_message = log._message


def install() -> None:
    environment.get_env_name = _masked_env_name
    log._message = _masked_message


def _masked_env_name(
    tool: str, python: str, requirements: Mapping[str, str], tagged: Tagged, build: bool = False
) -> str:
    name = _get_env_name(tool, python, requirements, tagged, build)
    return masked_environment(name, requirements, environment._untag_env_vars(tagged))


def _masked_message(routine: Any, message: object, *args: Any, **kwargs: Any) -> None:
    _message(routine, masked(str(message)), *args, **kwargs)
