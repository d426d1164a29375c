"""The secrets that a project's files hold, and the names of environments without them."""

import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from asv.util import sanitize_filename

from .._util.masking import masked, remember, tell_apart
from . import Config


def remember_secrets(config: Config) -> None:
    """Those in the config, and in the `.env` files that a command may read."""
    settings = config.settings  # in which the names of commands and presets say nothing
    remember([{"index": settings.index}, *settings.commands.values(), settings.pytest])
    remember({key: value for key, value in config.keys.items() if key != "torchpace"})
    for section in config.matrix.values():
        for name, values in section.items() if isinstance(section, dict) else ():
            if isinstance(values, list):
                tell_apart([{name: value} for value in values])
    tell_apart(list(config.include))
    for folder in {Path.cwd(), config.folder, config.repo_path}:
        for path in (folder / ".env", *folder.glob(".env.*")):
            if path.suffix not in (".example", ".sample", ".template"):
                remember(list(_assignments(path)))


def masked_environment(name: str, *parts: Mapping[str, Any]) -> str:
    """asv's name for an environment includes its `parts`: the requirements and the variables."""
    for part in parts:
        for item, without in zip(part.items(), masked(dict(part)).items(), strict=False):
            old, new = (sanitize_filename(f"{key}{value or ''}") for key, value in (item, without))
            name = name.replace(old, new)
    return name


def _assignments(path: Path) -> Iterator[dict[str, str]]:
    text = ""
    with suppress(OSError):
        text = path.read_text(errors="replace") if path.is_file() else ""
    for name, value in re.findall(r"(?m)^ *(?:export +)?([\w.]+) *= *(.*\S)", text):
        yield {name: value.split(" #")[0].strip().strip("\"'")}
        with suppress(ValueError):  # an unclosed quote
            yield {name: " ".join(shlex.split(value, comments=True))}
