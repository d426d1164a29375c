"""The package indexes that this machine is set to use."""

import ast
import os
import re
import sys
from functools import cache

from .tools import run_tool

PYPI = "https://pypi.org/simple"


@cache
def pip_settings() -> dict[str, str]:
    """What `pip install` would take from its files and variables. uv reads none of them."""
    lines = run_tool([sys.executable, "-m", "pip", "config", "list"]).stdout.splitlines()
    return {
        match[1]: ast.literal_eval(match[2])
        for section in ("global", "install", ":env:")
        for line in lines
        if (match := re.fullmatch(rf"{section}\.([\w-]+)=(.{{3,}})", line))
    }


def default_index() -> str | None:
    """The mirror that this machine is set to use in place of PyPI, if any."""
    own = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL")
    return own or pip_settings().get("index-url")


def is_same_index(one: str, other: str) -> bool:
    return without_credentials(one).rstrip("/") == without_credentials(other).rstrip("/")


def without_credentials(text: str) -> str:
    """For a URL that is compared or used. One that is shown is masked."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)
