"""The settings under the key "torchpace" in asv.conf.json."""

import re
import shlex
from pathlib import Path
from typing import Annotated, Any

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    StrictBool,
    ValidationError,
    field_validator,
)

from .._util.errors import TorchpaceError, suggestion
from .._util.quantities import parse_seconds, parse_share
from ..protocol.checks import GROUPS
from ..protocol.names import OPTIMIZERS

Rule = str | dict[str, str | list[str]]
"""A regular expression on case names, or the values wanted for `benchmark` and each parameter."""


def _requirement(text: str) -> str:
    try:
        Requirement(text)
    except InvalidRequirement:
        raise ValueError(f"{text!r} is not a requirement such as 'numpy<2'") from None
    return text


RequirementText = Annotated[str, AfterValidator(_requirement)]
Share = Annotated[float, BeforeValidator(parse_share)]
Seconds = Annotated[float, BeforeValidator(parse_seconds)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    threads: int = Field(1, ge=1, le=1024, strict=True)
    gpu: int = Field(0, ge=0, strict=True)
    optimizer: str | None = None
    batch_size: int | None = Field(None, ge=1, strict=True)
    channels_last: bool = Field(False, strict=True)
    images: Path | None = None
    index: str | None = None
    requirements: list[RequirementText] = []
    requirements_when: dict[RequirementText, list[RequirementText]] = {}
    extras: list[str] = []
    groups: list[str] = []
    lock_file: StrictBool | str = True
    presets: dict[str, list[Rule]] = {}
    threshold: Share = 0.05
    thresholds: dict[str, Share] = {}
    higher_is_better: dict[str, StrictBool] = {}
    checks: dict[str, StrictBool] = {}
    gate_startup: StrictBool = False
    paired_asv: StrictBool = True
    commands: dict[str, str | list[str]] = {}
    pytest: list[str] | None = None
    read_only: list[Path] = []
    writable: list[Path] = []
    budget: Seconds | None = None
    cache_dir: Path | None = None
    cache_size: ByteSize = ByteSize(30 * 10**9)

    @field_validator("index")
    @classmethod
    def _is_url(cls, index: str | None) -> str | None:
        if index is not None and not re.match(r"(https?|file)://", index):
            raise ValueError(f"{index!r} is not a URL; it must start with https:// or file://")
        return index

    @field_validator("optimizer")
    @classmethod
    def _is_known(cls, name: str | None) -> str | None:
        if name is not None and name.lower() not in OPTIMIZERS:
            remedy = suggestion(name, OPTIMIZERS).rstrip(".")
            raise ValueError(f"{name!r} is no optimizer. {remedy}")
        return name and name.lower()

    @field_validator("checks", mode="before")
    @classmethod
    def _are_known(cls, checks: Any) -> Any:
        if isinstance(checks, bool):
            return dict.fromkeys(GROUPS, checks)
        if not isinstance(checks, dict):
            raise ValueError('it must be false, or an object such as {"threads": false}')
        for name in checks.keys() - GROUPS.keys():
            raise ValueError(f"{name!r} is no check. {suggestion(name, GROUPS).rstrip('.')}")
        return checks

    @field_validator("commands", mode="before")
    @classmethod
    def _are_named(cls, commands: Any) -> Any:
        if not isinstance(commands, dict):
            raise ValueError('it must be an object, such as {"train": "python train.py"}')
        for name, command in commands.items():
            if not re.fullmatch(r"[\w-]+", name):
                raise ValueError(f"the name {name!r} may hold only letters, digits, _ and -")
            if not (command.strip() if isinstance(command, str) else command):
                raise ValueError(f"{name!r} has no command")
        return commands

    @field_validator("pytest", mode="before")
    @classmethod
    def _may_be_one_text(cls, words: Any) -> Any:
        return shlex.split(words) if isinstance(words, str) else words

    @field_validator("gpu", mode="before")
    @classmethod
    def _may_be_a_device(cls, gpu: Any) -> Any:
        match = (
            re.fullmatch(r"(?:cuda:)?(\d+)", gpu.strip().lower()) if isinstance(gpu, str) else None
        )
        return int(match[1]) if match else gpu

    @field_validator("presets", mode="before")
    @classmethod
    def _one_rule_is_a_list(cls, presets: Any) -> Any:
        if not isinstance(presets, dict):
            return presets
        return {name: r if isinstance(r, list) else [r] for name, r in presets.items()}


def parse_settings(data: object) -> Settings:
    try:
        return Settings.model_validate(data)
    except ValidationError as invalid:
        problem = invalid.errors()[0]
    key = ".".join(["torchpace", *map(str, problem["loc"][:2])])
    if problem["type"] == "extra_forbidden":
        remedy = suggestion(str(problem["loc"][0]), Settings.model_fields)
        raise TorchpaceError(f"asv.conf.json: unknown setting {key}. {remedy}")
    if problem["type"] == "value_error":
        raise TorchpaceError(f"asv.conf.json: {key}: {problem['ctx']['error']}.".replace("?.", "?"))
    if problem["loc"][:1] == ("presets",):
        wanted = 'A preset is a list of rules, such as "resnet" or {"model": ["resnet18"]}'
    else:
        wanted = problem["msg"].replace(" or instance of Settings", "")
    raise TorchpaceError(f"asv.conf.json: {key} is {problem['input']!r}. {wanted}.")
