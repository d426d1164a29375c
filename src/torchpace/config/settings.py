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
    ValidationInfo,
    field_validator,
)

from .._util.errors import TorchpaceError, suggestion
from .._util.text import parse_seconds, parse_share
from ..protocol.checks import GROUPS
from ..protocol.commands import OF_STEPS, WHOLE_RUN
from ..protocol.harness import OPTIMIZERS

Rule = str | dict[str, str | list[str]]
"""A regular expression on case names, or the values wanted for `benchmark` and each parameter."""


def _requirement(text: str) -> str:
    try:
        Requirement(text)
    except InvalidRequirement:
        raise ValueError(f"{text!r} is not a requirement such as 'numpy<2'") from None
    return text


def metric_name(name: str) -> str:
    if name in WHOLE_RUN | OF_STEPS:
        raise ValueError(f"{name!r} is a case that torchpace measures. Print yours by another name")
    if not re.fullmatch(r"[A-Za-z_][\w./@%-]*", name) or "track_" in name:
        raise ValueError(f"{name!r} is no name such as p99_ms")
    return name


MetricName = Annotated[str, AfterValidator(metric_name)]
RequirementText = Annotated[str, AfterValidator(_requirement)]
Share = Annotated[float, BeforeValidator(parse_share)]
Seconds = Annotated[float, BeforeValidator(parse_seconds)]


class Settings(BaseModel):
    """Each field's docstring is its row in docs/reference.md."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    threads: int = Field(1, ge=1, le=1024, strict=True)
    """The number of torch's threads."""
    gpu: int = Field(0, ge=0, strict=True)
    """The GPU that `cuda` means, counted among the visible ones."""
    optimizer: str | None = None
    """`sgd`, `adam` or `adamw`, each as `-loop`, `-foreach` or `-fused`, such as `adamw-fused`.
    A workload that names an optimizer keeps its own."""
    batch_size: int | None = Field(None, ge=1, strict=True)
    """The samples in a batch. By default each model has its own number."""
    channels_last: bool = Field(False, strict=True)
    """Whether weights and inputs of four dimensions get that memory format."""
    images: Path | None = None
    """The folder that the suite's `DataLoader` reads. By default it reads generated JPEGs."""
    index: str | None = None
    """A package index that is searched first, such as one of PyTorch's CPU-only or CUDA builds."""
    requirements: list[RequirementText] = []
    """Packages to add to every environment."""
    requirements_when: dict[RequirementText, list[RequirementText]] = {}
    """Packages to add under a condition, such as `{"torch<2.3": ["numpy<2"]}`."""
    extras: list[str] = []
    """The project's extras to install."""
    groups: list[str] = []
    """The project's dependency groups to install. For pixi, the first is its environment."""
    lock_file: StrictBool | str = True
    """A path chooses among several lock files, and `false` resolves without any."""
    presets: dict[str, list[Rule]] = {}
    """Named sets of cases, each a list of rules. Commands take `default` unless told otherwise."""
    threshold: Share = 0.05
    """The smallest change that matters. `"5%"` and `0.05` mean the same."""
    thresholds: dict[str, Share] = {}
    """Thresholds by pattern, such as `{"track_memory": "1%"}`. A case takes its first match."""
    higher_is_better: dict[str, StrictBool] = {}
    """Which direction is better, by pattern, such as `{"track_accuracy": true}`."""
    checks: dict[str, StrictBool] = {}
    """`false` turns all checks off, and `{"threads": false}` one of them. They are `growth`,
    `memory`, `startup`, `first_call` and `threads`."""
    gate_startup: StrictBool = False
    """Whether the checks of start-up and first calls also set the exit code under `--modes`,
    `--package`, `--torch` and `--pythons`."""
    force: StrictBool = False
    """Whether to measure also the cases that a change can't affect, as `--force` does. asv's
    commands have no such option."""
    paired_asv: StrictBool = True
    """Whether asv's own commands measure in pairs."""
    commands: dict[str, str | list[str]] = {}
    """Your own commands as cases, such as `{"train": "python train.py"}`."""
    metrics: dict[str, list[MetricName]] = {}
    """For a command, the numbers that it prints and that are cases: `{"serve": ["p99_ms"]}`."""
    pytest: list[str] | None = None
    """pytest's arguments, such as `"benchmarks/ -k conv"`. The tests that they select are cases."""
    read_only: list[Path] = []
    """Paths that the commands only read, so that they need no copy."""
    writable: list[Path] = []
    """Paths that the commands may really write. They must exist, and both sides share them."""
    budget: Seconds | None = None
    """The usual time for a case, such as `"1m"`, in place of the default of `--budget`."""
    cache_dir: Path | None = None
    """Where environments are kept. By default in your cache folder. `TORCHPACE_CACHE` overrides
    it."""
    cache_size: ByteSize = Field("30GB", validate_default=True)
    """How much room the environments may take."""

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

    @field_validator("metrics")
    @classmethod
    def _are_of_commands(cls, metrics: dict[str, list[str]], info: ValidationInfo) -> Any:
        commands = info.data.get("commands", {})
        for name in metrics.keys() - commands.keys():
            raise ValueError(f'{name!r} is not among "commands". Add it there')
        return {name: list(dict.fromkeys(own)) for name, own in metrics.items()}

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
