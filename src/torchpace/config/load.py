"""Reading and checking asv.conf.json, and noting the secrets that a project's files hold."""

import logging
import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import asv.config
import json5

from .._util.errors import TorchpaceError, suggestion
from .._util.masking import remember, tell_apart
from . import Config, cache_dir
from .settings import Settings, parse_settings

logger = logging.getLogger(__name__)


MAX_BYTES = 100_000
"""The JSON5 parser reads about this much in a second."""

_FOLDERS = {
    "benchmark_dir": "benchmarks",
    "results_dir": "results",
    "html_dir": "html",
    "env_dir": "env",
}
_LAUNCH_METHODS = {"auto": "forkserver", "forkserver": "forkserver", "spawn": "spawn"}
_TYPES: dict[str, tuple[type | tuple[type, ...], str]] = {
    **dict.fromkeys(["project", "repo", "repo_subdir", *_FOLDERS], (str, "a string")),
    **dict.fromkeys(["dvcs", "environment_type", "show_commit_url"], (str, "a string")),
    **dict.fromkeys(["branches", "pythons", "plugins", "include", "exclude"], (list, "a list")),
    **dict.fromkeys(["build_command", "install_command"], ((str, list), "a string or a list")),
    **dict.fromkeys(["install_timeout", "default_benchmark_timeout"], ((int, float), "a number")),
    **dict.fromkeys(["launch_method", "conda_environment_file"], (str, "a string")),
    "conda_channels": (list, "a list"),
    "matrix": (dict, "an object"),
}


def load_config(path: Path, required: bool = True) -> Config:
    """Unless it is `required`, the usual file may be missing, and need name no repository."""
    folder = path.absolute().parent.resolve()
    if not path.exists() and path.with_suffix(".jsonc").is_file():
        path = path.with_suffix(".jsonc")
    if not (required or path.exists() or path != Path("asv.conf.json")):
        root = next((f for f in (folder, *folder.parents) if (f / ".git").exists()), folder)
        keys = {"repo": str(root), "repo_subdir": os.path.relpath(folder, root)}
        return replace(config_from(keys, folder), has_file=False)
    if not path.is_file():
        raise TorchpaceError(
            f"There is no file {path}. Run this in the folder of an asv.conf.json, "
            "or name one with --config."
        )
    if path.stat().st_size > MAX_BYTES:
        raise TorchpaceError(f"{path} is over {MAX_BYTES:,} bytes. Is it the right file?")
    try:
        data = json5.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise TorchpaceError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        detail = str(error).replace("<string>:", "line ")
        raise TorchpaceError(f"{path} is not valid JSON: {detail}. Correct it there.") from None
    if not isinstance(data, dict) or (required and not data.get("repo")):
        raise TorchpaceError(f'{path} names no history. Add "repo", such as "repo": ".".')
    return config_from(data, folder)


def config_from(keys: Mapping[str, Any], folder: Path) -> Config:
    """`folder` is where its relative paths start. A key that is null has its default."""
    given = {key: keys[key] for key in _TYPES if keys.get(key) is not None}
    for key, value in given.items():
        kind, words = _TYPES[key]
        if not isinstance(value, kind):
            raise TorchpaceError(f'asv.conf.json: "{key}" is {value!r}. It must be {words}.')
    if given.get("branches") == []:
        raise TorchpaceError('asv.conf.json: "branches" is empty. Name one, or leave the key out.')
    if (method := given.get("launch_method", "auto")) not in _LAUNCH_METHODS:
        remedy = suggestion(method, _LAUNCH_METHODS)
        raise TorchpaceError(f'asv.conf.json: "launch_method" is {method!r}. {remedy}')
    for message in misspelt_keys(keys):
        logger.warning(message)

    given.pop("plugins", None)
    given["launch_method"] = _LAUNCH_METHODS[method]
    for key, default in _FOLDERS.items():
        given[key] = Path(os.path.normpath(folder / given.get(key, default)))
    for key in given.keys() & {"build_command", "install_command"}:
        given[key] = (
            [given[key]] if given[key] and isinstance(given[key], str) else list(given[key])
        )
    if "pythons" in given:
        given["pythons"] = list(map(str, given["pythons"]))
    given = {key: tuple(v) if isinstance(v, list) else v for key, v in given.items()}
    settings = parse_settings(keys.get("torchpace", {}))
    cache = cache_dir(folder, settings.cache_dir)
    config = Config(folder=folder, cache_dir=cache, settings=settings, keys=dict(keys), **given)
    _remember_secrets(config)
    return config


def misspelt_keys(keys: Collection[str]) -> Iterator[str]:
    """asv ignores unknown keys, and other plugins have their own, so these are only warnings."""
    known = [
        *vars(asv.config.Config()),
        "version",
        "build_cache_size",
        "wheel_cache_size",
        "torchpace",
    ]
    for key in keys:
        if key in Settings.model_fields:
            yield f'asv.conf.json: "{key}" is ignored here. Move it under "torchpace".'
        elif key not in known and (nearest := get_close_matches(key.lower(), known, 1, 0.8)):
            yield f'asv.conf.json: "{key}" is ignored. Did you mean "{nearest[0]}"?'


def _remember_secrets(config: Config) -> None:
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


def _assignments(path: Path) -> Iterator[dict[str, str]]:
    text = ""
    with suppress(OSError):
        text = path.read_text(errors="replace") if path.is_file() else ""
    for name, value in re.findall(r"(?m)^ *(?:export +)?([\w.]+) *= *(.*\S)", text):
        yield {name: value.split(" #")[0].strip().strip("\"'")}
        with suppress(ValueError):  # an unclosed quote
            yield {name: " ".join(shlex.split(value, comments=True))}
