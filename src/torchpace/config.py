"""Loading asv.conf.json for the `torchpace` command."""

import os
from pathlib import Path
from typing import Any

import json5
from asv.config import Config

from .errors import TorchpaceError
from .settings import settings_of

MOST_BYTES = 100_000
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
    if path.stat().st_size > MOST_BYTES:
        raise TorchpaceError(f"{path} is over {MOST_BYTES:,} bytes. Is it the right file?")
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
    conf = Config.from_json(data)
    settings_of(conf)
    os.chdir(path.absolute().parent)
    return conf
