"""Loading asv.conf.json for the `torchpace` command."""

import logging
import os
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import json5
from asv.config import Config

from .._util.errors import TorchpaceError
from .settings import Settings, settings_of

logger = logging.getLogger(__name__)

MAX_BYTES = 100_000
"""The JSON5 parser reads about this much in a second."""

_TYPES: dict[str, tuple[type, str]] = {
    **dict.fromkeys(
        ["project", "repo", "repo_subdir", "benchmark_dir", "results_dir", "html_dir", "env_dir"],
        (str, "a string"),
    ),
    **dict.fromkeys(["branches", "pythons", "plugins", "include", "exclude"], (list, "a list")),
    "matrix": (dict, "an object"),
}


def load_config(path: Path) -> Any:
    """Return asv's config object, and change to its folder, as asv does: its paths are relative."""
    if not path.exists() and path.with_suffix(".jsonc").is_file():
        path = path.with_suffix(".jsonc")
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
    if not isinstance(data, dict) or not data.get("repo"):
        raise TorchpaceError(f'{path} names no history. Add "repo", such as "repo": ".".')
    for key, (kind, words) in _TYPES.items():
        if key in data and not isinstance(data[key], kind):
            raise TorchpaceError(f'{path}: "{key}" is {data[key]!r}. It must be {words}.')
    data.pop("version", None)
    for message in misspelt_keys(data):
        logger.warning(message)
    conf = Config.from_json(data)
    settings_of(conf)
    os.chdir(path.absolute().parent)
    return conf


def misspelt_keys(keys: Collection[str]) -> Iterator[str]:
    """asv ignores unknown keys, and other plugins have their own, so these are only warnings."""
    known = [*vars(Config()), "version", "build_cache_size", "wheel_cache_size", "torchpace"]
    for key in keys:
        if key in Settings.model_fields:
            yield f'asv.conf.json: "{key}" is ignored here. Move it under "torchpace".'
        elif key not in known and (nearest := get_close_matches(key.lower(), known, 1, 0.8)):
            yield f'asv.conf.json: "{key}" is ignored. Did you mean "{nearest[0]}"?'
